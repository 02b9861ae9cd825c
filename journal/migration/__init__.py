"""Copies a journal to another, and frees the space of archived runs."""
