"""The storage backend that keeps the journal in one SQLite file."""
