import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;

/** The `group` command: one member of a consumer group. */
final class Member implements ConsumerRebalanceListener {
    private final Consumer<byte[], byte[]> consumer;
    private final boolean cooperative;

    Member(Consumer<byte[], byte[]> consumer, boolean cooperative) {
        this.consumer = consumer;
        this.cooperative = cooperative;
    }

    void readUntilStdinEnds(String topic) {
        if (topic.startsWith("^")) {
            consumer.subscribe(new SubscriptionPattern(topic), this);
        } else {
            consumer.subscribe(List.of(topic), this);
        }
        var stdin = CompletableFuture.runAsync(Member::drainStdin);
        while (!stdin.isDone()) {
            consumer.poll(Duration.ofMillis(200)).forEach(record -> Client.print(Client.output(record)));
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        announce("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        // A cooperative member reads on during a rebalance, past the automatic commit at its start.
        if (cooperative) {
            consumer.commitSync();
        }
        announce("revoked", partitions);
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        announce("revoked", partitions);
    }

    private static void announce(String change, Collection<TopicPartition> partitions) {
        Client.print(Map.of(change, partitions.stream().map(TopicPartition::toString).toList()));
    }

    private static void drainStdin() {
        try {
            System.in.readAllBytes();
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }
}
