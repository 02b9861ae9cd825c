"""Refunds on a real JetStream cluster, under kills and pauses, counted at the provider."""
