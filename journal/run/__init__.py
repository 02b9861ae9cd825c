"""A run's state: how it is folded from the journal, cached and shown."""
