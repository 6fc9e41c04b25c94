import java.io.IOException;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Utils;

/** `TOPIC FILE...`: writes a record with each properties file, and prints `ok` or why it failed. */
public final class Visit {
    private Visit() {}

    public static void main(String[] args) throws IOException, InterruptedException {
        for (int index = 1; index < args.length; index++) {
            var settings = Utils.loadProps(args[index]);
            try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
                producer.send(new ProducerRecord<>(args[0], "java")).get();
                System.out.println("ok");
            } catch (ExecutionException failure) {
                System.out.println(failure.getCause().toString().replace('\n', ' '));
            }
        }
    }
}
