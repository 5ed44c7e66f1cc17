"""The worker: Kafka in and out, exactly once, with state in Redis."""
