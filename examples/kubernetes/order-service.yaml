# A producer whose settings and keys can be changed without restarting its pods.
apiVersion: v1
kind: ConfigMap
metadata:
  name: order-service-rocketmq
data:
  client.properties: |
    endpoints=rocketmq-proxy.rocketmq.svc:8081
    access-key=${file:../credentials/access-key}
    secret-key=${file:../credentials/secret-key}
    reload-interval=5s
    properties.app=order-service
    properties.env=prod
    properties.instance=${POD_NAME}
  producer.properties: |
    topics=orders,refunds
    request-timeout=2s
---
apiVersion: v1
kind: Secret
metadata:
  name: order-service-rocketmq
stringData:
  access-key: order-service
  secret-key: replace-with-your-key
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: order-service
spec:
  selector:
    matchLabels: {app: order-service}
  template:
    metadata:
      labels: {app: order-service}
    spec:
      containers:
        - name: order-service
          image: order-service:1.4.2
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: ROCKETMQ_CONFIG_DIR
              value: /etc/rocketmq/config
          # Mount whole directories: Kubernetes never updates a file mounted with subPath.
          volumeMounts:
            - {name: config, mountPath: /etc/rocketmq/config, readOnly: true}
            - {name: credentials, mountPath: /etc/rocketmq/credentials, readOnly: true}
      volumes:
        - name: config
          configMap: {name: order-service-rocketmq}
        - name: credentials
          secret: {secretName: order-service-rocketmq}
