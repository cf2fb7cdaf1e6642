import apache.rocketmq.v2.Address;
import apache.rocketmq.v2.AddressScheme;
import apache.rocketmq.v2.Code;
import apache.rocketmq.v2.Endpoints;
import apache.rocketmq.v2.Message;
import apache.rocketmq.v2.MessagingServiceGrpc;
import apache.rocketmq.v2.MessagingServiceGrpc.MessagingServiceBlockingStub;
import apache.rocketmq.v2.QueryRouteRequest;
import apache.rocketmq.v2.Resource;
import apache.rocketmq.v2.SendMessageRequest;
import apache.rocketmq.v2.Status;
import apache.rocketmq.v2.SystemProperties;
import com.google.protobuf.ByteString;
import io.grpc.Metadata;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.stub.MetadataUtils;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.apache.commons.codec.digest.HmacAlgorithms;
import org.apache.commons.codec.digest.HmacUtils;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.body.SubscriptionGroupWrapper;
import org.apache.rocketmq.remoting.protocol.body.TopicConfigSerializeWrapper;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The steps of scripts/rocketmq that mqadmin cannot do, or would need several runs for. */
public final class Helper {
    private static final String BROKER = "127.0.0.1:10911";
    private static final boolean ACL = Boolean.getBoolean("acl");

    public static void main(String[] args) {
        try {
            switch (args[0]) {
                case "ready" -> ready(args[1]);
                case "create" -> create(Path.of(args[1]));
                case "verify" -> verify(args[1], args[2], args[3], args[4]);
                default -> throw new IllegalArgumentException("unknown step " + args[0]);
            }
        } catch (Exception e) {
            System.err.println("rocketmq: " + e.getMessage());
            System.exit(1);
        }
        // RocketMQ's threads would keep the process alive, and take seconds to stop.
        System.exit(0);
    }

    /** Adds the normal user, then waits until that user can route and send over gRPC. */
    private static void ready(String topicName) throws Exception {
        if (ACL) {
            var admin = admin();
            var actions = List.of("Pub", "Sub");
            admin.createUser(BROKER, "app", "app-secret", "Normal");
            admin.createAcl(BROKER, "User:app", List.of("Topic:*", "Group:*"), actions, List.of(), "Allow");
            admin.createAcl(BROKER, "User:app", List.of("Topic:forbidden"), actions, List.of(), "Deny");
        }
        var proxy = proxy();
        awaitRoute(proxy, topicName);
        var request = SendMessageRequest.newBuilder()
            .addMessages(Message.newBuilder()
                .setTopic(Resource.newBuilder().setName(topicName))
                .setSystemProperties(SystemProperties.newBuilder().setMessageId("ready"))
                .setBody(ByteString.copyFromUtf8("ready")))
            .build();
        retry("cannot send", 60, () -> ok(withDeadline(proxy).sendMessage(request).getStatus()));
    }

    /** Creates what the folder's two files list, and waits until the proxy routes the topics. */
    private static void create(Path folder) throws Exception {
        var topics = read(folder.resolve("topics.json"), TopicConfigSerializeWrapper.class).getTopicConfigTable();
        var groups = read(folder.resolve("subscriptionGroup.json"), SubscriptionGroupWrapper.class)
            .getSubscriptionGroupTable();
        for (var topic : topics.values()) {
            // A request spells attributes as changes.
            topic.setAttributes(Map.of("+message.type", topic.getAttributes().get("message.type")));
        }
        var admin = admin();
        if (!groups.isEmpty()) {
            admin.createAndUpdateSubscriptionGroupConfigList(BROKER, List.copyOf(groups.values()));
        }
        admin.createAndUpdateTopicConfigList(BROKER, List.copyOf(topics.values()));
        var proxy = proxy();
        for (String topic : topics.keySet()) {
            // The name server comes first, because the proxy remembers a miss.
            retry("no route for " + topic, 60, () -> admin.examineTopicRouteInfo(topic));
            if (!topic.startsWith("%RETRY%")) {
                awaitRoute(proxy, topic);
            }
        }
    }

    /** Clients know a message by its unique id, but the broker wants the id that holds its offset. */
    private static void verify(String group, String clientId, String topic, String uniqueId) throws Exception {
        var admin = admin();
        // The index is written a moment after the message.
        var message = retry("no message " + uniqueId + " in topic " + topic, 10, () ->
            admin.queryMessageByUniqKey("DefaultCluster", topic, uniqueId, 1, 0, Long.MAX_VALUE)
                .getMessageList().get(0));
        String offsetId = ((MessageClientExt) message).getOffsetMsgId();
        System.out.println(admin.consumeMessageDirectly(group, clientId, topic, offsetId).getConsumeResult());
    }

    private static <T> T read(Path file, Class<T> type) throws Exception {
        return RemotingSerializable.decode(Files.readAllBytes(file), type);
    }

    private static DefaultMQAdminExt admin() throws Exception {
        var signer = ACL ? new AclClientRPCHook(new SessionCredentials("admin", "admin-secret")) : null;
        var admin = new DefaultMQAdminExt(signer, 30_000);
        admin.start();
        return admin;
    }

    private static MessagingServiceBlockingStub proxy() {
        String time = "20260101T000000Z"; // Signed, but never compared with a clock.
        String signature = new HmacUtils(HmacAlgorithms.HMAC_SHA_1, "app-secret").hmacHex(time);
        var headers = new Metadata();
        Map.of(
            "x-mq-client-id", "scripts-rocketmq",
            "x-mq-language", "JAVA",
            "x-mq-date-time", time,
            "authorization", "MQv2-HMAC-SHA1 Credential=app, SignedHeaders=x-mq-date-time, Signature=" + signature
        ).forEach((key, value) -> headers.put(Metadata.Key.of(key, Metadata.ASCII_STRING_MARSHALLER), value));
        // A socket address, unlike a host name, never goes through a configured HTTP proxy.
        var channel = NettyChannelBuilder.forAddress(new InetSocketAddress("127.0.0.1", 8081)).usePlaintext().build();
        return MessagingServiceGrpc.newBlockingStub(channel)
            .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));
    }

    private static MessagingServiceBlockingStub withDeadline(MessagingServiceBlockingStub proxy) {
        return proxy.withDeadlineAfter(20, TimeUnit.SECONDS);
    }

    private static void awaitRoute(MessagingServiceBlockingStub proxy, String topic) throws Exception {
        var request = QueryRouteRequest.newBuilder()
            .setTopic(Resource.newBuilder().setName(topic))
            .setEndpoints(Endpoints.newBuilder()
                .setScheme(AddressScheme.IPv4)
                .addAddresses(Address.newBuilder().setHost("127.0.0.1").setPort(8081)))
            .build();
        retry("no route for " + topic, 60, () -> ok(withDeadline(proxy).queryRoute(request).getStatus()));
    }

    private static Status ok(Status status) {
        if (status.getCode() != Code.OK) {
            throw new IllegalStateException(status.getCode() + " " + status.getMessage());
        }
        return status;
    }

    private static <T> T retry(String failure, int seconds, Callable<T> step) throws Exception {
        long start = System.nanoTime();
        while (true) {
            try {
                return step.call();
            } catch (Exception e) {
                if (System.nanoTime() - start > TimeUnit.SECONDS.toNanos(seconds)) {
                    throw new IllegalStateException(failure + ": " + e.getMessage(), e);
                }
                Thread.sleep(200);
            }
        }
    }
}
