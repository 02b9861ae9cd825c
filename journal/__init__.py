"""The journal: runs, the effect ledger, the catalog and the audit. They work the same on every storage backend."""
