import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntFunction;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.producer.Producer;

/** The works, through the official Java client: Official ENDPOINT TOPIC. ../README.md has the commands. */
final class Official {
    private static final int BATCH = 32;
    private static final int WINDOW = 64;
    private static final int MESSAGE_GROUPS = 500;
    private static final byte[] BODY = "x".repeat(1024).getBytes(StandardCharsets.UTF_8);
    private static final ClientServiceProvider CLIENTS = ClientServiceProvider.loadService();

    private final ClientConfiguration config;
    private final Producer producer;
    private SimpleConsumer simple;
    private long[] latencies;

    private Official(String endpoint, String topic) throws ClientException {
        var builder = ClientConfiguration.newBuilder().setEndpoints(endpoint);
        builder.enableSsl(System.getenv("ROCKETMQ_TLS_CA_FILE") != null);
        String accessKey = System.getenv("ROCKETMQ_ACCESS_KEY");
        if (accessKey != null) {
            builder.setCredentialProvider(
                new StaticSessionCredentialsProvider(accessKey, System.getenv("ROCKETMQ_SECRET_KEY")));
        }
        String seconds = System.getenv("ROCKETMQ_REQUEST_TIMEOUT");
        if (seconds != null) {
            builder.setRequestTimeout(Duration.ofSeconds(Long.parseLong(seconds)));
        }
        config = builder.build();
        producer = CLIENTS.newProducerBuilder().setClientConfiguration(config).setTopics(topic).build();
    }

    public static void main(String[] args) {
        // The client's threads would keep the process alive.
        try {
            new Official(args[0], args[1]).serve();
            Runtime.getRuntime().halt(0);
        } catch (Exception failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private void serve() throws Exception {
        System.out.println("ready");
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            String[] words = line.split(" ");
            int count = Integer.parseInt(words[1]);
            switch (words[0]) {
                case "send" -> done(send(count, words[2]));
                case "flight" -> done(keepInFlight(WINDOW, count, slot -> message(words[2]).build()));
                case "fifo" -> done(keepInFlight(
                    MESSAGE_GROUPS, count, slot -> message(words[2]).setMessageGroup("g" + slot).build()));
                case "receive" -> done(receive(count, words[2], words[3]));
                case "push" -> push(count, words[2], words[3]);
                case "latency" -> {
                    Arrays.sort(latencies);
                    System.out.println(percentile(50) + " " + percentile(99));
                }
                default -> throw new IllegalArgumentException("unknown work " + words[0]);
            }
        }
    }

    private void done(long[] measured) {
        latencies = measured;
        System.out.println("done");
    }

    private long percentile(long percent) {
        return latencies[(int) (latencies.length * percent / 100)];
    }

    private static MessageBuilder message(String topic) {
        return CLIENTS.newMessageBuilder().setTopic(topic).setBody(BODY);
    }

    private long[] send(int count, String topic) throws ClientException {
        long[] times = new long[count];
        for (int index = 0; index < count; index++) {
            long began = System.nanoTime();
            producer.send(message(topic).build());
            times[index] = System.nanoTime() - began;
        }
        return times;
    }

    /** Each slot has one send in flight, and {@code message} makes a slot's next. */
    private long[] keepInFlight(int slots, int count, IntFunction<Message> message) {
        long[] times = new long[count];
        var pending = new CompletableFuture<?>[slots];
        for (int index = 0; index < count + slots; index++) {
            if (index >= slots) {
                pending[index % slots].join();
                times[index - slots] = System.nanoTime() - times[index - slots];
            }
            if (index < count) {
                times[index] = System.nanoTime();
                pending[index % slots] = producer.sendAsync(message.apply(index % slots));
            }
        }
        return times;
    }

    private long[] receive(int count, String topic, String group) throws ClientException {
        if (simple == null) {
            simple = CLIENTS.newSimpleConsumerBuilder()
                .setClientConfiguration(config)
                .setConsumerGroup(group)
                .setAwaitDuration(Duration.ofSeconds(5))
                .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
                .build();
        }
        var times = LongStream.builder();
        for (int left = count; left > 0; ) {
            long began = System.nanoTime();
            var messages = simple.receive(Math.min(left, BATCH), Duration.ofSeconds(30));
            CompletableFuture.allOf(messages.stream().map(simple::ackAsync).toArray(CompletableFuture<?>[]::new)).join();
            left -= messages.size();
            times.add(System.nanoTime() - began);
        }
        return times.build().toArray();
    }

    private void push(int count, String topic, String group) throws ClientException {
        var calls = new AtomicInteger();
        CLIENTS.newPushConsumerBuilder()
            .setClientConfiguration(config)
            .setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setMessageListener(message -> {
                int call = calls.incrementAndGet();
                if (call == 1 || call == count) {
                    System.out.println(call == 1 ? "first" : "done");
                }
                return ConsumeResult.SUCCESS;
            })
            .build();
    }
}
