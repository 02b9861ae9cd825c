"""Verify: the gate, and acceptance. Pure."""
