"""The cluster trial: runs refunds on JetStream while processes are killed and paused, and counts the payments."""
