"""Redaction hides a run's secrets from principals who may see the run but not its secrets."""
