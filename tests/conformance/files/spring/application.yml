server:
  port: 8080
rocketmq:
  simple-consumer:
    endpoints: localhost:8081
    consumerGroup: billing
    topic: orders
    filter-expression-type: sql92
    tag: region = 'eu'
