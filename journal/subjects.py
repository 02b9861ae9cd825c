"""Where records go. A subject and its compare-and-set lane are built together, here alone, because a lane that
matches nothing would accept "expect nothing" for ever."""

import hashlib
import zlib
from typing import NamedTuple

NOBODY = "_"


class Queue(NamedTuple):
    """Who a record is addressed to: a stage and, for execute and commit, a capability."""

    stage: str
    pool: str = NOBODY

    @property
    def token(self) -> str:
        return f"{self.stage}.{escape(self.pool)}"


ATTEST = Queue("commit", "_attest")


class Address(NamedTuple):
    history: str
    """The prefix of every subject of one run, or of one ledger key."""
    subject: str
    lane: str
    queue: Queue | None = None


def escape(name: str) -> str:
    """A dotted name as one token. No name holds a `~`."""
    return name.replace(".", "~")


def run_history(run: str, shards: int) -> str:
    return f"interlock.journal.{zlib.crc32(run.encode()) % shards}.{run}"


def run_address(run: str, shards: int, sender: str, queue: Queue | None, whole_run: bool = False) -> Address:
    """The lane is the sender's own, or else the `whole_run`."""
    history = run_history(run, shards)
    to = queue.token if queue else f"{NOBODY}.{NOBODY}"
    return Address(history, f"{history}.{sender}.{to}", f"{history}.{'*' if whole_run else sender}.*.*", queue)


def ledger_address(capability: str, key: str) -> Address:
    """The key is hashed: it is the user's text, and may be private."""
    history = "interlock.ledger." + hashlib.sha256(f"{capability}\n{key}".encode()).hexdigest()
    return Address(history, f"{history}.commit", f"{history}.*")


def run_of(subject: str) -> str:
    return subject.split(".")[3]


def sender_of(subject: str) -> str:
    tokens = subject.split(".")
    return tokens[3] if tokens[1] == "ledger" else "".join(tokens[4:5])
