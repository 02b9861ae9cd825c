"""The two storage backends: SQLite and NATS JetStream."""
