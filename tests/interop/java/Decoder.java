import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.utils.internals.BufferSupplier;

/**
 * Reads batches as Java's consumer does. Each line of stdin is one batch in hexadecimal. For each it
 * prints the values of the records in hexadecimal, or "unreadable".
 */
public class Decoder {
    public static void main(String[] arguments) throws IOException {
        try (var lines = new BufferedReader(new InputStreamReader(System.in))) {
            lines.lines().map(HexFormat.of()::parseHex).map(Decoder::values).forEach(System.out::println);
        }
    }

    private static String values(byte[] bytes) {
        var values = new StringBuilder();
        var batch = MemoryRecords.readableRecords(ByteBuffer.wrap(bytes)).batches().iterator().next();
        batch.ensureValid();
        try (var records = batch.streamingIterator(BufferSupplier.NO_CACHING)) {
            while (records.hasNext()) {
                ByteBuffer value = records.next().value();
                while (value.hasRemaining()) {
                    values.append(HexFormat.of().toHexDigits(value.get()));
                }
            }
        } catch (RuntimeException | Error refusal) {
            return "unreadable";
        }
        return values.toString();
    }
}
