"""The names of the streams, and of the subjects that only services use."""

LEDGER = "INTERLOCK_LEDGER"
BLOBS = "INTERLOCK_BLOBS"
TIMERS = "INTERLOCK_TIMERS"
TABLES = "INTERLOCK_TABLES"
SECRETS = "INTERLOCK_SECRETS"

# A stage with its own NATS account uses these: the JetStream API's subject prefix, and the subject on which the stage
# asks the gateway to create consumers.
IMPORTED_API = "interlock.js"
PROVISION = "interlock.provision"


def journal_stream(shard: int | str) -> str:
    return f"INTERLOCK_JOURNAL_{shard}"


def all_streams(shards: int) -> list[str]:
    return [LEDGER, SECRETS, BLOBS, TIMERS, TABLES, *map(journal_stream, range(shards))]
