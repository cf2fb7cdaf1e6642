import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;

/**
 * A scenario's application on the official client: {@code Consumer simple|push SIZE TOPIC GROUP
 * WORK_MS NACK_MS}. SIZE is the batch of a receive, or the listener's threads. It prints "delivery",
 * the body and the attempt of each message, with tabs between, and closes when its stdin ends.
 */
final class Consumer {
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    // The durations are those that our client has in these tests.
    private static final Duration AWAIT = Duration.ofSeconds(5);
    private static final Duration INVISIBLE = Duration.ofSeconds(30);
    private static final ClientConfiguration CONFIGURATION = ClientConfiguration.newBuilder()
        .setEndpoints(System.getenv("RMQ_TEST_ENDPOINT"))
        .enableSsl(false)
        .setRequestTimeout(Duration.ofSeconds(15))
        .build();

    private final int size;
    private final Map<String, FilterExpression> subscriptions;
    private final String group;
    private final long workMillis;
    private final Duration nackDelay;
    private final FutureTask<byte[]> stdin = new FutureTask<>(System.in::readAllBytes);

    private Consumer(String[] args) {
        size = Integer.parseInt(args[1]);
        subscriptions = Map.of(args[2], FilterExpression.SUB_ALL);
        group = args[3];
        workMillis = Long.parseLong(args[4]);
        nackDelay = Duration.ofMillis(Long.parseLong(args[5]));
    }

    public static void main(String[] args) {
        int status = 0;
        try {
            var consumer = new Consumer(args);
            new Thread(consumer.stdin).start();
            if (args[0].equals("push")) {
                consumer.listen();
            } else {
                consumer.receive();
            }
        } catch (Exception failure) {
            failure.printStackTrace();
            status = 1;
        }
        // The client's threads would keep the process alive.
        System.exit(status);
    }

    private void receive() throws Exception {
        var consumer = PROVIDER.newSimpleConsumerBuilder()
            .setClientConfiguration(CONFIGURATION)
            .setConsumerGroup(group)
            .setSubscriptionExpressions(subscriptions)
            .setAwaitDuration(AWAIT)
            .build();
        while (!stdin.isDone()) {
            var messages = consumer.receive(size, INVISIBLE);
            messages.forEach(Consumer::report);
            if (!messages.isEmpty()) {
                work();
            }
            for (MessageView message : messages) {
                if (isPoison(message)) {
                    consumer.changeInvisibleDuration(message, nackDelay);
                } else {
                    consumer.ack(message);
                }
            }
        }
        consumer.close();
    }

    private void listen() throws Exception {
        var consumer = PROVIDER.newPushConsumerBuilder()
            .setClientConfiguration(CONFIGURATION)
            .setConsumerGroup(group)
            .setSubscriptionExpressions(subscriptions)
            .setConsumptionThreadCount(size)
            .setMessageListener(message -> {
                report(message);
                work();
                return isPoison(message) ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
            })
            .build();
        stdin.get();
        consumer.close();
    }

    private void work() {
        try {
            Thread.sleep(workMillis);
        } catch (InterruptedException interrupt) {
            throw new IllegalStateException(interrupt);
        }
    }

    private static void report(MessageView message) {
        System.out.println("delivery\t" + body(message) + "\t" + message.getDeliveryAttempt());
    }

    private static boolean isPoison(MessageView message) {
        return body(message).startsWith("poison");
    }

    private static String body(MessageView message) {
        return StandardCharsets.UTF_8.decode(message.getBody()).toString();
    }
}
