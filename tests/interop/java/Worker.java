import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * The Java consumers of harness/planner_workers.py. The argument is the milliseconds for each record.
 * Each line of stdin, `TOPIC COMMITS ASSIGNS KEY=VALUE...`, starts a consumer, and its end stops all.
 */
public final class Worker implements ConsumerRebalanceListener {
    private final Consumer<byte[], byte[]> consumer;
    private final long handlingMillis;
    /** When the last record was due to end, or 0 before the first since a rebalance. */
    private long due;

    private Worker(String[] pairs, long handlingMillis) {
        var settings = new HashMap<String, Object>();
        for (var pair : pairs) {
            var parts = pair.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        var bytes = new ByteArrayDeserializer();
        this.consumer = new KafkaConsumer<>(settings, bytes, bytes);
        this.handlingMillis = handlingMillis;
    }

    public static void main(String[] args) throws IOException {
        var stdin = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = stdin.readLine()) != null; ) {
            var words = line.split(" ");
            new Thread(() -> runOrExit(words, Long.parseLong(args[0]))).start();
        }
        System.exit(0);
    }

    private static void runOrExit(String[] words, long handlingMillis) {
        try {
            var worker = new Worker(Arrays.copyOfRange(words, 3, words.length), handlingMillis);
            worker.run(words[0], words[1], Integer.parseInt(words[2]));
        } catch (InterruptedException | RuntimeException failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private void run(String topic, String commits, int assigns) throws InterruptedException {
        if (assigns > 0) {
            consumer.assign(IntStream.range(0, assigns).mapToObj(i -> new TopicPartition(topic, i)).toList());
        } else {
            consumer.subscribe(List.of(topic), this);
        }
        while (true) {
            var records = consumer.poll(Duration.ofMillis(200));
            for (var record : records) {
                due = Math.max(due == 0 ? System.currentTimeMillis() : due, record.timestamp()) + handlingMillis;
                Thread.sleep(Math.max(0, due - System.currentTimeMillis()));
                if (commits.equals("each-record")) {
                    var partition = new TopicPartition(topic, record.partition());
                    commit(Map.of(partition, new OffsetAndMetadata(record.offset() + 1)));
                }
            }
            if (commits.equals("each-batch") && !records.isEmpty()) {
                commit(records.nextOffsets());
            }
        }
    }

    private void commit(Map<TopicPartition, OffsetAndMetadata> offsets) {
        try {
            consumer.commitSync(offsets);
        } catch (RebalanceInProgressException refusal) {
            // The next poll completes the rebalance.
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        due = 0;
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        due = 0;
    }
}
