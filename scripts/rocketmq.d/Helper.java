import apache.rocketmq.v2.Code;
import apache.rocketmq.v2.Message;
import apache.rocketmq.v2.MessagingServiceGrpc;
import apache.rocketmq.v2.MessagingServiceGrpc.MessagingServiceBlockingStub;
import apache.rocketmq.v2.Resource;
import apache.rocketmq.v2.SendMessageRequest;
import apache.rocketmq.v2.Status;
import apache.rocketmq.v2.SystemProperties;
import com.google.protobuf.ByteString;
import io.grpc.Metadata;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.stub.MetadataUtils;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.apache.commons.codec.digest.HmacAlgorithms;
import org.apache.commons.codec.digest.HmacUtils;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The steps of scripts/rocketmq that need gRPC or RocketMQ's own admin library. */
public final class Helper {
    private static final boolean ACL = Boolean.getBoolean("acl");

    public static void main(String[] args) {
        try {
            switch (args[0]) {
                case "ready" -> {
                    for (int i = 1; i < args.length; i++) {
                        ready(Integer.parseInt(args[i]));
                    }
                }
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

    /** Waits until the user `app` can send through a proxy, which also loads its slow classes. */
    private static void ready(int port) throws Exception {
        var proxy = proxy(port);
        var request = SendMessageRequest.newBuilder()
            .addMessages(Message.newBuilder()
                .setTopic(Resource.newBuilder().setName("server-ready"))
                .setSystemProperties(SystemProperties.newBuilder().setMessageId("ready"))
                .setBody(ByteString.copyFromUtf8("ready")))
            .build();
        // Sends take the brokers in turn.
        for (int broker = 0; broker < 2; broker++) {
            retry("cannot send", 60, () ->
                ok(proxy.withDeadlineAfter(20, TimeUnit.SECONDS).sendMessage(request).getStatus()));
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

    private static DefaultMQAdminExt admin() throws Exception {
        var signer = ACL ? new AclClientRPCHook(new SessionCredentials("admin", "admin-secret")) : null;
        var admin = new DefaultMQAdminExt(signer, 30_000);
        admin.start();
        return admin;
    }

    private static MessagingServiceBlockingStub proxy(int port) {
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
        var channel = NettyChannelBuilder.forAddress(new InetSocketAddress("127.0.0.1", port)).usePlaintext().build();
        return MessagingServiceGrpc.newBlockingStub(channel)
            .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));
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
