"""`Outbox`, which stores the notices that are due, and sends them until each endpoint has taken them.

A record on the gateway's queue that gives notice of something gets, for each endpoint, a row in the table `notices` and
a timer on that endpoint's own queue. Both are stored before the record is acknowledged. The timer's handler sends what
the row lists, and after a failure sets the timer again. So a slow endpoint holds up only its own queue.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts.durations import instant_text
from interlock.contracts.envelopes import NewerFormat
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.events import Attested
from interlock.contracts.notices import Notice, endpoints
from interlock.contracts.settings import Settings
from interlock.contracts.values import digest, storable_text
from interlock.journal import catalog, routing, subjects
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.storage import Delivery, Record
from interlock.journal.store import Journal, OpenedRecord
from interlock.journal.subjects import Queue
from interlock.services.check.secret_flow import SecretFlow
from interlock.services.gateway.notices import links, occasions
from interlock.services.gateway.notices.occasions import Occasion
from interlock.services.gateway.notices.senders import NotSent, Sender, sender_for

log = logging.getLogger("interlock")

TABLE, _SINCE = "notices", "since"
RESULTS = ("sent", "failed", "abandoned")
RETRY_FOR_S = 3 * 86_400
# A row is kept this long after its last notice, and an older record gives no notice. So if a queue is delivered again
# from its start, nothing is sent again.
REMEMBER_S = 7 * 86_400
_LONGEST_PAUSE_S = 900
_TIMEOUT_S = 20
_EXIT_GRACE_S = 4
_LONGEST_MESSAGE = 500
_SAVES_PER_ROW = 100


class Row(Struct, frozen=True):
    """The notices that one record still owes to one endpoint."""

    source: str
    """A digest that tells the record from any other, in any journal. The notices' ids are made from it."""
    at: float
    owed: list[Occasion]
    due_at: float
    tries: int = 0
    """How many tries have failed since the last one that worked."""


def _queue(endpoint: str) -> Queue:
    return Queue("notice", endpoint)


def _key(record: Record, endpoint: str) -> str:
    return f"{digest(record.data)[-32:]}-{endpoint}"


def _notice_id(row: Row, occasion: Occasion) -> str:
    return "msg_" + digest(msgspec.json.encode((row.source, occasion)))[-32:]


class Outbox:
    """The notices of one gateway."""

    def __init__(self, journal: Journal, settings: Settings, runs: RunCache, folder: Path, since: float) -> None:
        self._journal = journal
        self._since = since
        self._runs = runs
        self._console_url = partial(links.console_url, settings, folder)
        self._is_embedded = not settings.on_nats
        self.endpoints = endpoints(settings.notify)
        self.wants_successes = any("run_succeeded" in each.on for each in settings.notify)
        self.counts: Counter[tuple[str, str]] = Counter()
        """How many tries this process has made, by endpoint and result."""
        self._senders: dict[str, Sender] = {}
        self._problems: dict[str, str] = {}
        self._sending: set[asyncio.Timeout] = set()
        self._is_stopping = False

    @staticmethod
    async def start(journal: Journal, settings: Settings, runs: RunCache, folder: Path) -> "Outbox":
        """Starts sending to each endpoint that this process has the variables for.

        Records from before the first outbox of a journal started give no notice.
        """
        since = await journal.tables.put_if_absent(TABLE, _SINCE, b"%.3f" % journal.now())
        outbox = Outbox(journal, settings, runs, folder, float(since))
        for name, (subscription, *_) in outbox.endpoints.items():
            try:
                sender = outbox._senders[name] = sender_for(subscription)
            except NotSent as failure:
                outbox._problems[name] = failure.reason
                log.info("this process cannot send notices", extra={"endpoint": name, "reason": failure.reason})
                continue
            await journal.queues.consume(_queue(name), partial(outbox._deliver, name), sender.concurrency)
        return outbox

    async def add(self, cached: CachedRun, message: OpenedRecord) -> None:
        """Stores the notices that a record gives. It is safe to repeat. The caller must hold the run's lock."""
        state, envelope, now = cached.state, message.envelope, self._journal.now()
        if envelope.at < max(self._since, now - REMEMBER_S):
            return
        is_attested = isinstance(message.event, Attested)
        if is_attested and not (self.wants_successes or state.round) and views.status(state) == "succeeded":
            return
        found = await occasions.occasions_of(self._journal, cached, message)
        # Two attesters may both sign one round.
        which = message.event.round if isinstance(message.event, Attested) else envelope.writer
        source = digest(msgspec.json.encode((state.run, state.inbox.trace, which)))[-32:]
        for name, subscriptions in self.endpoints.items():
            if owed := [each for each in found if occasions.is_wanted(each, state, subscriptions)]:
                row = msgspec.json.encode(Row(source, envelope.at, owed, now))
                held = await self._journal.tables.put_if_absent(TABLE, _key(message.record, name), row)
                if (stored := msgspec.json.decode(held, type=Row)).owed:
                    await self._journal.queues.schedule(_queue(name), message.record, stored.due_at)
                    if problem := self._problems.get(name):
                        self._failed(name, state.run, problem)

    async def _deliver(self, endpoint: str, delivery: Delivery) -> bool:
        try:
            return await self._send_owed(endpoint, delivery.record)
        except (Unavailable, NewerFormat):
            return False

    async def _send_owed(self, endpoint: str, record: Record) -> bool:
        """Sends a row's notices until one fails. Returns whether the delivery is finished with."""
        tables, key, run = self._journal.tables, _key(record, endpoint), subjects.run_of(record.subject)
        if (held := await tables.get(TABLE, key)) is None:
            return True
        row = msgspec.json.decode(held, type=Row)
        while row.owed and row.due_at <= self._journal.now():
            if self._is_stopping:
                return False
            row = await self._send_some(endpoint, run, row)
            changed = msgspec.json.encode(row)
            if not await tables.put_if_unchanged(TABLE, key, held, changed, None if row.owed else REMEMBER_S):
                return False
            held = changed
        if row.owed:
            await self._journal.queues.schedule(_queue(endpoint), record, row.due_at)
        return True

    async def _send_some(self, endpoint: str, run: str, row: Row) -> Row:
        """Sends the row's next notice, or the next few of a long row. Returns the row as it should then be stored."""
        for occasion in row.owed[: 1 + len(row.owed) // _SAVES_PER_ROW]:
            try:
                await self._send(endpoint, run, row, occasion)
            except NotSent as failure:
                return self._after_failure(endpoint, run, row, failure)
            row = replace(row, owed=row.owed[1:], tries=0)
        return row

    async def _send(self, endpoint: str, run: str, row: Row, occasion: Occasion) -> None:
        sender = self._senders[endpoint]
        try:
            notice = await self._notice(run, row, occasion)
        except (Unavailable, NewerFormat):
            raise
        except InterlockError as error:
            raise NotSent(f"its run cannot be read ({error.code})") from None
        if notice.open is False and sender.is_for_people:
            return
        try:
            async with asyncio.timeout(0 if self._is_stopping else _TIMEOUT_S) as limit:
                self._sending.add(limit)
                await sender.send(notice)
        except TimeoutError:
            raise NotSent("there was no answer in time") from None
        finally:
            self._sending.discard(limit)
        self.counts[endpoint, "sent"] += 1

    def _after_failure(self, endpoint: str, run: str, row: Row, failure: NotSent) -> Row:
        now, (first, *others) = self._journal.now(), row.owed
        pause_s = min(max(2.0 ** min(row.tries, 10), failure.retry_after_s or 0), _LONGEST_PAUSE_S)
        self._failed(endpoint, run, failure.reason)
        # A journal that no process has served for days has had few tries, so time alone does not give a notice up.
        if now - row.at > RETRY_FOR_S and row.tries >= 10:
            self.counts[endpoint, "abandoned"] += len(row.owed)
            log.error("notices were given up", extra={"endpoint": endpoint, "run": run, "notices": len(row.owed)})
            return replace(row, owed=[])
        # The notice goes to the back, so that one which the endpoint always refuses does not block the others.
        return replace(row, owed=[*others, first], tries=row.tries + 1, due_at=now + pause_s)

    def _failed(self, endpoint: str, run: str, reason: str) -> None:
        self.counts[endpoint, "failed"] += 1
        facts = {"endpoint": endpoint, "run": run}
        log.warning("a notice to %s was not sent, and is kept for another try: %s", endpoint, reason, extra=facts)

    async def _notice(self, run: str, row: Row, occasion: Occasion) -> Notice:
        """Builds a notice from the run as it is now. So no text is stored for it, and erasing the run leaves none."""
        task_id = occasion.task_in(run)
        capabilities = await catalog.capabilities(self._journal) if task_id else {}
        async with self._runs.hold(run) as cached:
            state, summary = cached.state, views.summary(cached.state)
            notice = Notice(
                id=_notice_id(row, occasion),
                type=occasion.type,
                timestamp=instant_text(row.at),
                link=self._console_url() + (f"/tasks/{task_id}" if task_id else f"/runs/{run}"),
                run=run,
                workflow=summary.workflow,
                submitter=summary.principal,
                error=None if task_id else occasion.detail,
                task=task_id,
                open=False if task_id else None,
            )
            if state.inbox.erased or (task := state.tasks.get(task_id or "")) is None:
                return notice
            has_secrets = SecretFlow(await self._journal.ir(state.ir), capabilities).has_secrets
            return replace(
                notice,
                kind=task.kind,
                roles=occasions.roles_of(state, task),
                title=None if has_secrets else task.title,
                message=None if has_secrets else storable_text(task.message, _LONGEST_MESSAGE),
                expires_at=instant_text(task.expires_at) if task.expires_at else None,
                open=task.id in state.open_tasks and task.id not in state.inbox.decisions,
            )

    async def stop(self, is_finishing: Callable[[], bool]) -> None:
        """Gives the notices that are due a few seconds, and then ends the tries in progress. They stay stored.

        `is_finishing` says whether this process is announcing a run's end that went through no queue.
        """
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_EXIT_GRACE_S):
                while self._sending or (self._is_embedded and (is_finishing() or await self._has_backlog())):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        self._is_stopping = True
        for limit in self._sending:
            if not limit.expired():
                limit.reschedule(0)

    async def _has_backlog(self) -> bool:
        """The gateway's queue is asked first, since it sets a notice's timer before it lets go of the record."""
        for queue in (routing.GATEWAY, *map(_queue, self._senders)):
            if (await self._journal.queues.backlog(queue))[0]:
                return True
        return False
