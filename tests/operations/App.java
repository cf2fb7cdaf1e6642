import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * The official client's producer and push consumer, with default settings: App ENDPOINT TOPIC GROUP.
 * After "ready", the line "echo" has it send a message and receive it, and "send" has it send until
 * the next line and then print how many sends succeeded and failed.
 */
final class App {
    private static final ClientServiceProvider CLIENTS = ClientServiceProvider.loadService();

    public static void main(String[] args) throws Exception {
        ClientConfiguration config = ClientConfiguration.newBuilder().setEndpoints(args[0]).enableSsl(false).build();
        Set<String> received = ConcurrentHashMap.newKeySet();
        Producer producer = CLIENTS.newProducerBuilder().setClientConfiguration(config).setTopics(args[1]).build();
        CLIENTS.newPushConsumerBuilder()
            .setClientConfiguration(config)
            .setConsumerGroup(args[2])
            .setSubscriptionExpressions(Map.of(args[1], FilterExpression.SUB_ALL))
            .setMessageListener(message -> {
                received.add(StandardCharsets.UTF_8.decode(message.getBody()).toString());
                return ConsumeResult.SUCCESS;
            })
            .build();
        System.out.println("ready");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            if (line.equals("echo")) {
                String body = send(producer, args[1]);
                while (!received.contains(body)) {
                    Thread.sleep(20);
                }
                System.out.println("received");
            } else if (line.equals("send")) {
                int sent = 0;
                int failed = 0;
                for (; !input.ready(); Thread.sleep(5)) {
                    try {
                        send(producer, args[1]);
                        sent++;
                    } catch (ClientException | RuntimeException failure) {
                        System.err.println(failure);
                        failed++;
                    }
                }
                System.out.println(sent + " " + failed);
            }
        }
        Runtime.getRuntime().halt(0);
    }

    private static String send(Producer producer, String topic) throws ClientException {
        String body = UUID.randomUUID().toString();
        producer.send(CLIENTS.newMessageBuilder().setTopic(topic).setBody(body.getBytes(StandardCharsets.UTF_8)).build());
        return body;
    }
}
