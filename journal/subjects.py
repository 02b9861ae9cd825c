"""Builds and parses the subjects that records are stored under.

A lane is the subject pattern that a compare-and-set looks at. Only this module builds a subject and its lane, and
always together: a lane that did not match its subject would always look empty, so every write that expects no earlier
record would succeed.
"""

import hashlib
import zlib
from typing import NamedTuple

NOBODY = "_"


class Queue(NamedTuple):
    """The recipient of a record: a stage and, for execute and commit, a capability."""

    stage: str
    pool: str = NOBODY

    @property
    def token(self) -> str:
        return f"{self.stage}.{escape(self.pool)}"


ATTEST = Queue("commit", "_attest")


class Address(NamedTuple):
    """Where a record is stored, which lane its compare-and-set checks, and which queue receives it."""

    history: str
    """The prefix of every subject of one run, or of one ledger key."""
    subject: str
    lane: str
    queue: Queue | None = None


def escape(name: str) -> str:
    """Turns a dotted name into one subject token. This is reversible, because no name contains `~`."""
    return name.replace(".", "~")


def run_history(run: str, shards: int) -> str:
    return f"interlock.journal.{zlib.crc32(run.encode()) % shards}.{run}"


def run_address(run: str, shards: int, sender: str, queue: Queue | None, whole_run: bool = False) -> Address:
    """Returns the address of a run's record. The lane covers this sender's records in the run or, with `whole_run`, all
    of the run's records.
    """
    history = run_history(run, shards)
    to = queue.token if queue else f"{NOBODY}.{NOBODY}"
    return Address(history, f"{history}.{sender}.{to}", f"{history}.{'*' if whole_run else sender}.*.*", queue)


def ledger_address(capability: str, key: str) -> Address:
    """Returns the address of an effect key's ledger. The key is hashed, since it is user text and may be private."""
    history = "interlock.ledger." + hashlib.sha256(f"{capability}\n{key}".encode()).hexdigest()
    return Address(history, f"{history}.commit", f"{history}.*")


def is_queued(subject: str) -> bool:
    """Whether a run's record is addressed to a queue."""
    return not subject.endswith(f".{NOBODY}.{NOBODY}")


def run_of(subject: str) -> str:
    return subject.split(".")[3]


def sender_of(subject: str) -> str:
    tokens = subject.split(".")
    return tokens[3] if tokens[1] == "ledger" else "".join(tokens[4:5])
