import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Pulls, through the classic Java client: Classic proxy|direct ADDRESS. ../README.md has the commands. */
final class Classic {
    private static final int BATCH = 32;

    private final boolean isProxied;
    private final String nameServer;
    private final Map<DefaultLitePullConsumer, Collection<MessageQueue>> assignments = new HashMap<>();

    private Classic(boolean isProxied, String nameServer) {
        this.isProxied = isProxied;
        this.nameServer = nameServer;
    }

    public static void main(String[] args) {
        // The client's threads would keep the process alive.
        try {
            new Classic(args[0].equals("proxy"), args[1]).serve();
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
            switch (words[0]) {
                case "open" -> open(words[2], words[3]);
                case "pull" -> System.out.println(pull(Integer.parseInt(words[1])));
                default -> throw new IllegalArgumentException("unknown work " + words[0]);
            }
            System.out.println("done");
        }
    }

    private DefaultLitePullConsumer start(String group) throws MQClientException {
        String user = System.getenv("ROCKETMQ_ACCESS_KEY");
        var consumer = new DefaultLitePullConsumer(group, user == null
            ? null : new AclClientRPCHook(new SessionCredentials(user, System.getenv("ROCKETMQ_SECRET_KEY"))));
        // Without an address, the client asks a public web server for one.
        consumer.setNamesrvAddr(nameServer);
        consumer.setEnableTrace(false);
        consumer.setPullBatchSize(BATCH);
        consumer.setAutoCommit(false);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        if (isProxied) {
            consumer.setPullThreadNums(1);
        }
        consumer.start();
        return consumer;
    }

    private void open(String topic, String group) throws MQClientException {
        assignments.keySet().forEach(DefaultLitePullConsumer::shutdown);
        assignments.clear();
        var first = start(group);
        Collection<MessageQueue> queues = first.fetchMessageQueues(topic);
        if (!isProxied) {
            assignments.put(first, queues);
            return;
        }
        // A consumer has one connection to a proxy, which drops replies when several are due on it. Each
        // would stall a queue for 30 seconds, so every queue gets a consumer, and with it a connection.
        for (MessageQueue queue : queues) {
            assignments.put(assignments.isEmpty() ? first : start(group), List.of(queue));
        }
    }

    private long pull(int count) {
        var left = new AtomicInteger(count);
        var offsets = new AtomicLong();
        var finished = new CompletableFuture<Long>();
        assignments.forEach((consumer, queues) -> new Thread(() -> {
            consumer.assign(queues);
            while (!finished.isDone()) {
                List<MessageExt> messages = consumer.poll(200);
                for (MessageExt message : messages) {
                    offsets.addAndGet(message.getQueueOffset());
                }
                if (left.addAndGet(-messages.size()) <= 0) {
                    finished.complete(offsets.get());
                }
            }
        }).start());
        return finished.join();
    }
}
