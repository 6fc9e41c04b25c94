import org.apache.kafka.common.errors.InvalidMetadataException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.protocol.Errors;

/** Prints each error's name and code, and whether it is retriable and calls for new metadata. */
public final class ErrorCodes {
    private ErrorCodes() {}

    public static void main(String[] arguments) {
        for (Errors error : Errors.values()) {
            System.out.printf(
                    "%s %d %b %b%n",
                    error.name(),
                    error.code(),
                    error.exception() instanceof RetriableException,
                    error.exception() instanceof InvalidMetadataException);
        }
    }
}
