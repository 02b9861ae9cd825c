"""The public NATS subjects, and a private nats-server."""
