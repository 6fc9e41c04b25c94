import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The `copy` command. Any failure ends the process, whose successor takes over its id. */
final class Copier {
    private static final long OPEN_MILLIS = 100;

    private Copier() {}

    static void run(Map<String, Object> common, String topic, String output, String id)
            throws InterruptedException {
        var writing = new HashMap<>(common);
        writing.put("transactional.id", id);
        var producer = new KafkaProducer<>(writing, new ByteArraySerializer(), new ByteArraySerializer());
        producer.initTransactions();

        var reading = new HashMap<>(common);
        reading.putAll(Map.of(
                "group.id", output,
                "group.instance.id", id,
                "enable.auto.commit", false,
                "auto.offset.reset", "earliest",
                "isolation.level", "read_committed"));
        var consumer = new KafkaConsumer<>(reading, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(topic));
        while (true) {
            var records = consumer.poll(Duration.ofMillis(200));
            if (records.isEmpty()) {
                continue;
            }
            producer.beginTransaction();
            records.forEach(it -> producer.send(new ProducerRecord<>(output, it.key(), it.value())));
            producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
            producer.flush();
            Thread.sleep(OPEN_MILLIS);
            producer.commitTransaction();
        }
    }
}
