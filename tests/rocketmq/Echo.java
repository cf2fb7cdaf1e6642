import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;

/**
 * The official Java client as a peer: {@code Echo GROUP FROM TO TAG COUNT} receives COUNT messages
 * and sends a copy of each. For each it prints a line with tabs between: "echo", the copy's id,
 * and the id, body hash, tag, keys and properties that it saw.
 */
public class Echo {
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

    public static void main(String[] args) {
        int status = 0;
        try {
            echo(args[0], args[1], args[2], args[3], Integer.parseInt(args[4]));
        } catch (Exception failure) {
            failure.printStackTrace();
            status = 1;
        }
        // The client's threads would keep the process alive.
        System.exit(status);
    }

    private static void echo(String group, String from, String to, String tag, int count) throws Exception {
        var producer = PROVIDER.newProducerBuilder().setClientConfiguration(configuration()).setTopics(to).build();
        var consumer = PROVIDER.newSimpleConsumerBuilder()
            .setClientConfiguration(configuration())
            .setConsumerGroup(group)
            .setAwaitDuration(Duration.ofSeconds(5))
            .setSubscriptionExpressions(Map.of(from, new FilterExpression(tag)))
            .build();
        Set<String> seen = new HashSet<>();
        for (int poll = 0; poll < 100 && seen.size() < count; poll++) {
            for (MessageView view : consumer.receive(32, Duration.ofMinutes(2))) {
                if (seen.add(view.getMessageId().toString())) {
                    var receipt = producer.send(copy(view, to));
                    String line = "echo\t" + receipt.getMessageId() + "\t" + describe(view) + "\n";
                    System.out.write(line.getBytes(StandardCharsets.UTF_8));
                }
                consumer.ack(view);
            }
        }
        System.out.flush();
    }

    private static ClientConfiguration configuration() {
        var builder = ClientConfiguration.newBuilder()
            .setEndpoints(System.getenv("RMQ_TEST_ENDPOINT"))
            .enableSsl(false)
            .setRequestTimeout(Duration.ofSeconds(30));
        String user = System.getenv("RMQ_TEST_ACCESS_KEY");
        if (user != null) {
            builder.setCredentialProvider(
                new StaticSessionCredentialsProvider(user, System.getenv("RMQ_TEST_SECRET_KEY")));
        }
        return builder.build();
    }

    private static Message copy(MessageView view, String topic) {
        var builder = PROVIDER.newMessageBuilder()
            .setTopic(topic)
            .setBody(body(view))
            .setTag(view.getTag().orElseThrow())
            .setKeys(view.getKeys().toArray(String[]::new));
        view.getProperties().forEach(builder::addProperty);
        return builder.build();
    }

    private static String describe(MessageView view) throws Exception {
        String hash = HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(body(view)));
        String properties = new TreeMap<>(view.getProperties()).entrySet().stream()
            .map(Object::toString)
            .collect(Collectors.joining(";"));
        return String.join("\t", view.getMessageId().toString(), hash, view.getTag().orElseThrow(),
            String.join(";", view.getKeys()), properties);
    }

    private static byte[] body(MessageView view) {
        ByteBuffer buffer = view.getBody();
        byte[] bytes = new byte[buffer.remaining()];
        buffer.get(bytes);
        return bytes;
    }
}
