"""Fusion: a planner calls the stages in its own process instead of writing to their queues."""
