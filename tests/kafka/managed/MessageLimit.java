import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topics that ask for large messages, through the hook that managed services use to do so. */
public class MessageLimit implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        if (Integer.parseInt(request.configs().getOrDefault("max.message.bytes", "0")) > 1_000_000) {
            throw new PolicyViolationException("max.message.bytes may be at most 1000000");
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
