"""Commit: the only stage that mutates, and the only one that signs."""
