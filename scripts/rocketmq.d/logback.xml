<?xml version="1.0" encoding="UTF-8"?>
<!-- One log for each process, in place of the dozens that RocketMQ opens by default. -->
<configuration>
  <appender name="file" class="ch.qos.logback.core.FileAppender">
    <file>${log.file}</file>
    <encoder><pattern>%d{HH:mm:ss.SSS} %p %c - %m%n</pattern></encoder>
  </appender>
  <logger name="RocketmqProxyWatermark" level="WARN"/>
  <logger name="RocketmqWaterMark" level="WARN"/>
  <logger name="RocketmqTraffic" level="WARN"/>
  <logger name="RocketmqStats" level="WARN"/>
  <root level="INFO"><appender-ref ref="file"/></root>
</configuration>
