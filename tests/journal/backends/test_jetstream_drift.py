"""When someone has changed a stream or a consumer, a service corrects it or refuses to start and says why."""

import json

import nats as nats_py
import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Parsed
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.store import Journal, Origin
from interlock.journal.subjects import Queue
from tests.support.engine import until
from tests.support.servers import NatsServer

CHECK, JOURNAL = Queue("check"), "INTERLOCK_JOURNAL_0"
CONSUMER = f"{JOURNAL}.check~_"


@pytest.fixture
async def admin(nats):
    connection = await nats_py.connect(nats.url)

    async def call(operation, body=None):
        reply = await connection.request(f"$JS.API.{operation}", json.dumps(body).encode() if body else b"", 30)
        answer = json.loads(reply.data)
        assert "error" not in answer, answer
        return answer

    yield call
    await connection.close()


async def start_and_stop(url):
    async def handler(delivery):
        return True

    storage = await JetStreamStorage.open(url)
    try:
        await storage.consume(CHECK, handler, 1)
        await Journal(storage).append("parse", CHECK, Origin("r"), [Parsed("x")])
    finally:
        await storage.close()


async def change_consumer(admin, changes):
    config = (await admin(f"CONSUMER.INFO.{CONSUMER}"))["config"]
    await admin(f"CONSUMER.DELETE.{CONSUMER}")
    await admin(f"CONSUMER.CREATE.{CONSUMER}", {"stream_name": JOURNAL, "config": config | changes})


@pytest.mark.parametrize(
    ("key", "value"),
    [("filter_subject", "interlock.journal.0.*.*.plan._"), ("headers_only", True), ("inactive_threshold", 10**12)],
)
async def test_a_consumer_that_would_lose_work_is_refused(nats, admin, key, value):
    await start_and_stop(nats.url)
    await change_consumer(admin, {key: value})
    with pytest.raises(InterlockError, match=f"consumer check~_ of {JOURNAL} has other settings: {key} is"):
        await start_and_stop(nats.url)


async def test_a_consumers_lease_and_limit_on_deliveries_are_corrected(nats, admin):
    await start_and_stop(nats.url)
    await change_consumer(admin, {"max_deliver": 1, "ack_wait": 10**9})
    await start_and_stop(nats.url)
    config = (await admin(f"CONSUMER.INFO.{CONSUMER}"))["config"]
    assert (config["max_deliver"], config["ack_wait"]) == (-1, 10 * 10**9)


@pytest.mark.parametrize(
    ("stream", "key", "value"),
    [
        ("INTERLOCK_LEDGER", "max_msgs", 1000),
        ("INTERLOCK_TIMERS", "max_age", 10**13),
        ("INTERLOCK_TABLES", "max_bytes", 10**6),
        (JOURNAL, "max_msg_size", 1000),
    ],
)
async def test_a_stream_with_a_limit_is_refused(nats, admin, stream, key, value):
    await start_and_stop(nats.url)
    await admin(f"STREAM.UPDATE.{stream}", (await admin(f"STREAM.INFO.{stream}"))["config"] | {key: value})
    with pytest.raises(InterlockError, match=f"stream {stream} has other settings: {key} is {value} and must be"):
        await start_and_stop(nats.url)


async def test_a_ledger_that_is_gone_is_not_replaced_by_an_empty_one(nats, admin):
    await start_and_stop(nats.url)
    await admin("STREAM.DELETE.INTERLOCK_LEDGER")
    with pytest.raises(InterlockError, match="INTERLOCK_LEDGER is gone"):
        await start_and_stop(nats.url)


async def test_a_consumer_that_is_deleted_under_a_worker_comes_back(nats, admin):
    storage, seen = await JetStreamStorage.open(nats.url), []

    async def handler(delivery):
        seen.append(delivery.record)
        return True

    await storage.consume(CHECK, handler, 1)
    await admin(f"CONSUMER.DELETE.{CONSUMER}")
    record = await Journal(storage).append("parse", CHECK, Origin("r"), [Parsed("x")])
    await until(lambda: record in seen)
    await storage.close()


async def test_a_server_whose_messages_are_too_small_is_refused(tmp_path):
    server = NatsServer(tmp_path, "max_payload: 64KB\n")
    server.start()
    try:
        with pytest.raises(InterlockError, match="max_payload is 65,536 and must be"):
            await JetStreamStorage.open(server.url)
    finally:
        server.kill()
