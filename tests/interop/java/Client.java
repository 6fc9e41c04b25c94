import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's Java client behind the contract in README.md. */
public final class Client {
    private static final ObjectMapper JSON = new ObjectMapper();

    record Header(String key, String value) {}

    record Input(String key, String value, List<Header> headers) {}

    record Output(
            int partition, long offset, long timestamp, String key, String value, List<Header> headers) {}

    private final Map<String, Object> settings = new HashMap<>();
    private final String topic;

    private Client(String bootstrap, String topic) {
        settings.put("bootstrap.servers", bootstrap);
        this.topic = topic;
    }

    public static void main(String[] args) throws Exception {
        var client = new Client(args[1], args[2]);
        switch (args[0]) {
            case "produce" -> client.produce(args[3]);
            case "consume" -> client.consume(Integer.parseInt(args[3]), Integer.parseInt(args[4]));
            case "offsets-at" -> client.offsetsAt(Arrays.copyOfRange(args, 3, args.length));
            case "group" -> client.group(args[3], Arrays.copyOfRange(args, 4, args.length));
            case "copy" -> Copier.run(client.settings, client.topic, args[3], args[4]);
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    private void produce(String codec) throws IOException, InterruptedException, ExecutionException {
        if (!codec.equals("default")) {
            settings.put("compression.type", codec);
        }
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            var sent = new ArrayList<Future<?>>();
            for (var input : JSON.readerFor(Input.class).<Input>readValues(System.in).readAll()) {
                var record = new ProducerRecord<>(topic, unhex(input.key()), unhex(input.value()));
                input.headers().forEach(header -> record.headers().add(header.key(), unhex(header.value())));
                sent.add(producer.send(record));
            }
            for (var acknowledgement : sent) {
                acknowledgement.get();
            }
        }
    }

    private void consume(int partitionCount, int count) {
        var partitions =
                IntStream.range(0, partitionCount).mapToObj(i -> new TopicPartition(topic, i)).toList();
        try (var consumer = consumer()) {
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            for (int seen = 0; seen < count; ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    print(output(record));
                    seen++;
                }
            }
        }
    }

    private void offsetsAt(String[] times) {
        var partition = new TopicPartition(topic, 0);
        try (var consumer = consumer()) {
            for (var time : times) {
                var found = consumer.offsetsForTimes(Map.of(partition, Long.parseLong(time))).get(partition);
                System.out.println(found == null ? -1 : found.offset());
            }
        }
    }

    private void group(String group, String[] overrides) {
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        for (var override : overrides) {
            var pair = override.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        var assignor = settings.get("partition.assignment.strategy");
        var cooperative = CooperativeStickyAssignor.class.getName().equals(assignor);
        try (var consumer = consumer()) {
            new Member(consumer, cooperative).readUntilStdinEnds(topic);
        }
    }

    private KafkaConsumer<byte[], byte[]> consumer() {
        var bytes = new ByteArrayDeserializer();
        return new KafkaConsumer<>(settings, bytes, bytes);
    }

    static void print(Object line) {
        System.out.println(JSON.valueToTree(line).toString());
    }

    static Output output(ConsumerRecord<byte[], byte[]> record) {
        var headers = new ArrayList<Header>();
        record.headers().forEach(header -> headers.add(new Header(header.key(), hex(header.value()))));
        return new Output(
                record.partition(),
                record.offset(),
                record.timestamp(),
                hex(record.key()),
                hex(record.value()),
                headers);
    }

    private static String hex(byte[] bytes) {
        return bytes == null ? null : HexFormat.of().formatHex(bytes);
    }

    private static byte[] unhex(String text) {
        return text == null ? null : HexFormat.of().parseHex(text);
    }
}
