import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * The official client, with its defaults: Pod ENDPOINT APP TOPIC send|consume|fail PAUSE_MS|GROUP. It
 * prints a line for each message, as governing.rs describes, and sends until its stdin ends.
 */
final class Pod {
    private static final ClientServiceProvider CLIENTS = ClientServiceProvider.loadService();

    public static void main(String[] args) throws Exception {
        ClientConfiguration config = ClientConfiguration.newBuilder()
            .setEndpoints(args[0])
            .enableSsl(false)
            .setClientProperties(Map.of("app", args[1]))
            .build();
        if (args[3].equals("send")) {
            send(config, args[2], Long.parseLong(args[4]));
        } else {
            consume(config, args[2], args[4], args[3].equals("fail"));
        }
        Thread.sleep(Long.MAX_VALUE);
    }

    private static void send(ClientConfiguration config, String topic, long pause) throws Exception {
        Producer producer = CLIENTS.newProducerBuilder().setClientConfiguration(config).setTopics(topic).build();
        Thread input = new Thread(() -> new java.util.Scanner(System.in).hasNext());
        input.start();
        // Without a pause, several at once, as in governing.rs.
        for (int thread = 0; thread < (pause == 0 ? 8 : 1); thread++) {
            new Thread(new FutureTask<>(() -> keepSending(producer, topic, pause, input))).start();
        }
    }

    private static Void keepSending(Producer producer, String topic, long pause, Thread input) throws Exception {
        for (int number = 0; input.isAlive(); number++) {
            byte[] body = ("java-" + number).getBytes(StandardCharsets.UTF_8);
            try {
                producer.send(CLIENTS.newMessageBuilder().setTopic(topic).setBody(body).build());
                System.out.println("sent");
            } catch (ClientException error) {
                System.out.println("error " + error.getMessage());
                Thread.sleep(100);
            }
            Thread.sleep(pause);
        }
        return null;
    }

    private static void consume(ClientConfiguration config, String topic, String group, boolean fails)
        throws Exception {
        CLIENTS.newPushConsumerBuilder()
            .setClientConfiguration(config)
            .setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setMessageListener(message -> {
                String body = StandardCharsets.UTF_8.decode(message.getBody()).toString();
                System.out.println((fails ? "failed " : "got ") + body + " " + message.getDeliveryAttempt());
                return fails ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
            })
            .build();
    }
}
