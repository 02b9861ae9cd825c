"""The host, which runs any set of stages in one process, on either storage backend."""
