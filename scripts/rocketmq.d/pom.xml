<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: it names the jars that `scripts/rocketmq fetch` copies into the cache. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>rmqcore</groupId>
  <artifactId>local-rocketmq</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <!-- The script passes server.version, client.version and into. -->
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-proxy</artifactId>
      <version>${server.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-namesrv</artifactId>
      <version>${server.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${server.version}</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
        <executions>
          <execution>
            <id>server</id>
            <phase>validate</phase>
            <goals><goal>copy-dependencies</goal></goals>
            <configuration>
              <includeScope>runtime</includeScope>
              <outputDirectory>${into}/server</outputDirectory>
            </configuration>
          </execution>
          <!-- The client's classes clash with the server's, so it gets a folder of its own. -->
          <execution>
            <id>client</id>
            <phase>validate</phase>
            <goals><goal>copy</goal></goals>
            <configuration>
              <artifact>org.apache.rocketmq:rocketmq-client-java:${client.version}</artifact>
              <outputDirectory>${into}/client</outputDirectory>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
