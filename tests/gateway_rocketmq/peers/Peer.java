import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;

/**
 * The official client, over TLS: Peer ENDPOINT ACCESS_KEY SECRET_KEY TOPIC [GROUP]. With a group it
 * sends one message and receives it; without, it starts with a bad property. It runs until stdin
 * ends.
 */
final class Peer {
    private static final ClientServiceProvider CLIENTS = ClientServiceProvider.loadService();

    public static void main(String[] args) throws Exception {
        ClientConfigurationBuilder builder = ClientConfiguration.newBuilder().setEndpoints(args[0]);
        if (!args[1].isEmpty()) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(args[1], args[2]));
        }
        if (args.length > 4) {
            builder.setClientProperties(Map.of("app", "orders", "owner", "\u652f\u4ed8", "zone", ""));
            exchange(builder.setRequestTimeout(Duration.ofSeconds(30)).build(), args[3], args[4]);
        } else {
            startWithBadProperty(builder.setRequestTimeout(Duration.ofHours(1)).build(), args[3]);
        }
        System.in.readAllBytes();
        Runtime.getRuntime().halt(0);
    }

    private static void exchange(ClientConfiguration config, String topic, String group) throws Exception {
        String body = UUID.randomUUID().toString();
        CLIENTS.newPushConsumerBuilder()
            .setClientConfiguration(config)
            .setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setMessageListener(message -> {
                if (StandardCharsets.UTF_8.decode(message.getBody()).toString().equals(body)) {
                    System.out.println("received");
                }
                return ConsumeResult.SUCCESS;
            })
            .build();
        CLIENTS.newProducerBuilder()
            .setClientConfiguration(config)
            .setTopics(topic)
            .build()
            .send(CLIENTS.newMessageBuilder().setTopic(topic).setBody(body.getBytes(StandardCharsets.UTF_8)).build());
    }

    private static void startWithBadProperty(ClientConfiguration config, String topic) throws Exception {
        // The builder checks properties itself, so this one is put in afterwards.
        Field properties = ClientConfiguration.class.getDeclaredField("clientProperties");
        properties.setAccessible(true);
        properties.set(config, Map.of("rocketmq.reserved", "x"));
        try {
            CLIENTS.newProducerBuilder().setClientConfiguration(config).setTopics(topic).build();
        } catch (IllegalStateException expected) {
            System.out.println("refused");
        }
    }
}
