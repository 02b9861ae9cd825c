"""The names of the streams, and of the subjects that only services use."""

LEDGER = "INTERLOCK_LEDGER"
BLOBS = "INTERLOCK_BLOBS"
TIMERS = "INTERLOCK_TIMERS"
TABLES = "INTERLOCK_TABLES"
SECRETS = "INTERLOCK_SECRETS"

# For a stage in its own account: its prefix for the JetStream API, and where it asks the gateway for consumers.
IMPORTED_API = "interlock.js"
PROVISION = "interlock.provision"


def journal_stream(shard: int | str) -> str:
    return f"INTERLOCK_JOURNAL_{shard}"
