import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.consumer.AssignedMessageQueue;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/**
 * The classic Java client, for run.py: Classic GROUP SERVER_PROPERTY...
 *
 * <p>Each line of stdin is a command in JSON, and an empty line ends its output. It talks straight to the
 * brokers, so it shares no proxy with the clients that it is compared with.
 */
final class Classic {
    private static final int TIMEOUT_MS = 30_000;
    // A broker tells a queue's bounds only to a user with the right `Get`, which `app` lacks.
    private static final RPCHook SIGNER = System.getenv("RMQ_TEST_ACCESS_KEY") == null
        ? null : new AclClientRPCHook(new SessionCredentials("admin", "admin-secret"));

    private final PrintStream out = new PrintStream(System.out, false, StandardCharsets.UTF_8);
    private final String group;
    private final List<String> serverProperties;
    private final DefaultMQProducer producer;

    private Classic(String group, List<String> serverProperties) throws Exception {
        this.group = group;
        this.serverProperties = serverProperties;
        producer = onLoopback(new DefaultMQProducer(group, SIGNER));
        producer.setSendMsgTimeout(TIMEOUT_MS);
        producer.start();
    }

    public static void main(String[] args) {
        // The client's threads would keep the process alive.
        try {
            new Classic(args[0], List.of(args).subList(1, args.length)).serve();
            Runtime.getRuntime().halt(0);
        } catch (Exception failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static <T extends ClientConfig> T onLoopback(T client) {
        // Without an address, the client asks a public web server for one.
        client.setNamesrvAddr("127.0.0.1:9876");
        client.setClientIP("127.0.0.1");
        client.setEnableTrace(false);
        client.setMqClientApiTimeout(TIMEOUT_MS);
        return client;
    }

    private static MQClientInstance instanceOf(ClientConfig client) {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(client, SIGNER);
    }

    private void serve() throws Exception {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            JSONObject command = JSON.parseObject(line);
            switch (command.getString("do")) {
                case "send" -> send(command);
                case "dead-letter" -> deadLetter(send(command));
                case "replay" -> replay(command);
                default -> throw new IllegalArgumentException("unknown command " + line);
            }
            out.println();
            out.flush();
        }
    }

    /** Sends one message, or several as a batch. */
    private SendResult send(JSONObject command) throws Exception {
        String topic = command.getString("topic");
        var messages = new ArrayList<Message>();
        for (JSONObject given : command.getList("messages", JSONObject.class)) {
            var message = new Message(topic, HexFormat.of().parseHex(given.getString("body")));
            given.getJSONObject("properties")
                .forEach((key, value) -> MessageAccessor.putProperty(message, key, (String) value));
            messages.add(message);
        }
        Message first = messages.get(0);
        String codec = first.getProperty("codec");
        producer.setCompressMsgBodyOverHowmuch(codec == null ? Integer.MAX_VALUE : 0);
        if (codec != null) {
            producer.setCompressType(CompressionType.of(codec));
        }
        var queue = new MessageQueue(topic, command.getString("broker"), command.getIntValue("queue"));
        SendResult result = messages.size() == 1 ? producer.send(first, queue) : producer.send(messages, queue);
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
        return result;
    }

    /** Gives up on a message, as a consumer of the group would. */
    private void deadLetter(SendResult sent) throws Exception {
        var message = new MessageExt();
        message.setTopic(sent.getMessageQueue().getTopic());
        message.setMsgId(sent.getMsgId());
        message.setCommitLogOffset(MessageDecoder.decodeMessageId(sent.getOffsetMsgId()).getOffset());
        var client = instanceOf(producer);
        String broker = sent.getMessageQueue().getBrokerName();
        client.getMQClientAPIImpl().consumerSendMessageBack(
            client.findBrokerAddressInPublish(broker), broker, message, group, -1, TIMEOUT_MS, 0);
    }

    private void replay(JSONObject command) throws Exception {
        String topic = command.getString("topic");
        Map<MessageQueue, Long> starts = new HashMap<>();
        Map<MessageQueue, Long> ends = new HashMap<>();
        var client = instanceOf(producer).getMQAdminImpl();
        for (MessageQueue queue : client.fetchSubscribeMessageQueues(topic)) {
            starts.put(queue, client.searchOffset(queue, command.getLongValue("from_ms")));
            ends.put(queue, client.maxOffset(queue));
        }

        var consumer = onLoopback(new DefaultLitePullConsumer(group, SIGNER));
        // Only a subscription takes an SQL filter, and a broadcast one gets every queue.
        consumer.setMessageModel(MessageModel.BROADCASTING);
        consumer.setInstanceName(Long.toString(System.nanoTime()));
        consumer.setAutoCommit(false);
        // A seek races with the first pull, and `consumeTimestamp` has only whole seconds.
        consumer.setOffsetStore(new RemoteBrokerOffsetStore(null, group) {
            @Override
            public long readOffset(MessageQueue queue, ReadOffsetType type) {
                return starts.get(queue);
            }
        });
        String filter = command.getString("filter");
        boolean isSql = command.getString("language").equals("sql92");
        consumer.subscribe(topic, isSql ? MessageSelector.bySql(filter) : MessageSelector.byTag(filter));
        consumer.start();
        // Otherwise it takes up its queues only after 20 seconds.
        instanceOf(consumer).doRebalance();

        // No public method tells that a filter has skipped the rest of a queue.
        Object inner = FieldUtils.readField(consumer, "defaultLitePullConsumerImpl", true);
        var pulled = (AssignedMessageQueue) FieldUtils.readField(inner, "assignedMessageQueue", true);
        ends.entrySet().removeIf(end -> end.getValue().equals(starts.get(end.getKey())));
        long deadline = System.nanoTime() + TIMEOUT_MS * 1_000_000L;
        while (true) {
            ends.entrySet().removeIf(end -> pulled.getPullOffset(end.getKey()) >= end.getValue());
            List<MessageExt> messages = consumer.poll(20);
            messages.forEach(this::print);
            if (messages.isEmpty() && ends.isEmpty()) {
                break;
            }
            if (System.nanoTime() - deadline > 0) {
                throw new IllegalStateException("the consumer did not reach " + ends);
            }
        }
        consumer.shutdown();
    }

    private void print(MessageExt message) {
        String codec = message.getProperty("codec");
        if (codec != null && (message.getStoreSize() >= message.getBody().length
            || MessageSysFlag.getCompressionType(message.getSysFlag()) != CompressionType.of(codec))) {
            throw new IllegalStateException(message + " was not stored as " + codec);
        }
        String address = ((InetSocketAddress) message.getBornHost()).getAddress().getHostAddress();
        String properties = new TreeMap<>(message.getProperties()).entrySet().stream()
            .filter(property -> !MessageConst.STRING_HASH_SET.contains(property.getKey()))
            .filter(property -> !serverProperties.contains(property.getKey()))
            .map(property -> property.getKey() + "=" + property.getValue())
            .collect(Collectors.joining(","));
        Stream<Object> fields = Stream.of(
            message.getTopic(),
            message.getBrokerName(),
            message.getQueueId(),
            message.getQueueOffset(),
            message.getMsgId(),
            message.getTags(),
            message.getKeys(),
            message.getProperty(MessageConst.PROPERTY_SHARDING_KEY),
            message.getProperty(MessageConst.PROPERTY_LITE_TOPIC),
            message.getProperty(MessageConst.PROPERTY_PRIORITY),
            message.getProperty(MessageConst.PROPERTY_TRACE_CONTEXT),
            Objects.toString(message.getProperty(MessageConst.PROPERTY_BORN_HOST), address),
            message.getBornTimestamp(),
            message.getStoreTimestamp(),
            message.getProperty(MessageConst.PROPERTY_TIMER_DELIVER_MS),
            message.getReconsumeTimes() + 1,
            properties,
            HexFormat.of().formatHex(message.getBody()));
        out.println(fields.map(field -> Objects.toString(field, "")).collect(Collectors.joining("\t")));
    }
}
