"""The storage backend that keeps the journal on NATS JetStream."""
