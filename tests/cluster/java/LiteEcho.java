import java.time.Duration;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;

/**
 * {@code LiteEcho GROUP PARENT FROM TO} sends each body of the lite topic FROM to the lite topic TO,
 * until its stdin ends.
 */
public class LiteEcho {
    public static void main(String[] args) throws Exception {
        var provider = ClientServiceProvider.loadService();
        var builder = ClientConfiguration.newBuilder()
            .setEndpoints(System.getenv("RMQ_TEST_ENDPOINT"))
            .enableSsl(System.getenv("RMQ_TEST_CA_FILE") != null)
            .setRequestTimeout(Duration.ofSeconds(30));
        String user = System.getenv("RMQ_TEST_ACCESS_KEY");
        if (user != null) {
            builder.setCredentialProvider(
                new StaticSessionCredentialsProvider(user, System.getenv("RMQ_TEST_SECRET_KEY")));
        }
        var producer = provider.newProducerBuilder().setClientConfiguration(builder.build()).build();
        var consumer = provider.newLitePushConsumerBuilder()
            .setClientConfiguration(builder.build())
            .setConsumerGroup(args[0])
            .bindTopic(args[1])
            .setMessageListener(view -> {
                byte[] body = new byte[view.getBody().remaining()];
                view.getBody().get(body);
                try {
                    producer.send(provider.newMessageBuilder().setTopic(args[1]).setLiteTopic(args[3]).setBody(body).build());
                    return ConsumeResult.SUCCESS;
                } catch (ClientException failure) {
                    failure.printStackTrace();
                    return ConsumeResult.FAILURE;
                }
            })
            .build();
        consumer.subscribeLite(args[2]);
        System.in.readAllBytes();
        System.exit(0);
    }
}
