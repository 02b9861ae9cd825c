"""Hiding a run's secrets from those who may see the run but not them."""
