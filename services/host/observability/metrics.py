"""Prometheus metrics. Every label is a stage, a capability, a throttle or a word from a fixed list."""

import logging
from collections.abc import Container, Sequence
from functools import cache
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics

from interlock.contracts import events as e
from interlock.contracts import ledger_entries
from interlock.contracts.errors import ACTIONS
from interlock.contracts.ir import IR, Confidence
from interlock.journal import catalog, routing
from interlock.journal.store import Journal, Origin
from interlock.journal.subjects import ATTEST, NOBODY, Queue
from interlock.journal.watchers import Ending, Handled
from interlock.services.adapters.throttling.throttles import Throttles
from interlock.services.gateway import index
from interlock.services.host.observability.tallies import Tally, Timings
from interlock.services.host.observability.throttle_metrics import ThrottleMetrics

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_EFFECT_STATES: dict[type, str] = {
    ledger_entries.Started: "sent",
    ledger_entries.Applied: "applied",
    ledger_entries.FoundNotApplied: "not_applied",
    ledger_entries.Reused: "reused",
    ledger_entries.Undone: "undone",
    e.Unknown: "unknown",
}
_COUNTED = frozenset({*_EFFECT_STATES, e.Halted, e.TaskDecided})
_VERDICTS = frozenset({e.Verified, e.PreviewVerified, e.ReceiptVerified, e.Failed})
_TASK_KINDS = ("approval", "review", "question", "reconcile")
_TIERS = ("schema", "conditions", "evaluators", "confidence", "judges", "people")
_COMPILE_CODES = ("invalid_spec", "unsupported_capability", "invalid_graph", "unsafe_effect", "unverifiable_outcome")


@cache
def _labels(queue: Queue) -> tuple[str, str]:
    return ("attest", "") if queue == ATTEST else (queue.stage, "" if queue.pool == NOBODY else queue.pool)


class Metrics(logging.Filter):
    """A watcher that keeps one process's Prometheus metrics."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        queue = ("stage", "capability")

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"interlock_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"interlock_{name}", meaning, labels, registry=registry)

        def tally(name: str, meaning: str, *labels: str) -> Tally:
            registry.register(made := Tally(f"interlock_{name}", meaning, labels))
            return made

        self._messages = tally("messages", "Deliveries, by how they ended.", *queue, "ending")
        self._redeliveries = counter("redeliveries", "Deliveries that a worker had had before.", *queue)
        self._seconds = Timings("interlock_handling_seconds", "Time to handle a delivery.", queue, _BUCKETS_S)
        registry.register(self._seconds)
        self._runs = tally("runs", "Runs that ended.", "status", "code")
        self._gate = tally("gate_results", "Verdicts of the gate.", "tier", "result")
        self._effects = tally("effects", "Changes of an effect's state.", "state")
        self._contradictions = counter("ledger_contradictions", "Receipts for attempts recorded as not applied.")
        self._tokens = counter("model_tokens", "Tokens used.", "capability")
        self._usd = counter("model_usd", "Dollars spent.", "capability")
        self._backlog = gauge("backlog_messages", "Messages waiting or in hand.", *queue)
        self._oldest = gauge("oldest_message_age_seconds", "Age of the oldest of them.", *queue)
        self._workers = gauge("workers", "Live workers.", *queue)
        self._tasks = gauge("open_tasks", "Tasks that wait for a person.", "kind")
        self._task_age = gauge("oldest_task_age_seconds", "Age of the oldest of them.", "kind")
        self._set_aside = gauge("set_aside_messages", "Messages that wait for `resume`.")
        self._set_aside_commands = gauge("set_aside_commands", "Commands that wait for `resume`.", "capability")

    def serves(self, queues: Sequence[Queue], models: Container[str], throttles: Throttles | None = None) -> None:
        """Creates at zero each series that these queues can produce.

        Prometheus would see no increase in a series that first appeared with the value 1.
        """
        for queue in queues:
            self._redeliveries.labels(*_labels(queue))
            self._seconds.series(_labels(queue))
            for counter in (self._tokens, self._usd) if queue.pool in models else ():
                counter.labels(queue.pool)
            for ending in get_args(Ending):
                self._messages.add((*_labels(queue), ending), 0)
        if throttles:
            self.registry.register(ThrottleMetrics(throttles, [queue.pool for queue in queues if queue != ATTEST]))
        stages = {queue.stage for queue in queues}
        for state in _EFFECT_STATES.values() if "commit" in stages else ():
            self._effects.add((state,), 0)
        for tier in _TIERS if stages & {"verify", "gateway"} else ():
            for result in ("passed", "failed"):
                self._gate.add((tier, result), 0)
        failures = [("failed", code) for code in (*ACTIONS, *_COMPILE_CODES, "workflow_failed")]
        for labels in [("succeeded", ""), ("cancelled", ""), *failures] if "plan" in stages else ():
            self._runs.add(labels, 0)

    def handled(self, handled: Handled) -> None:
        labels = _labels(handled.queue)
        self._messages.add((*labels, handled.ending))
        self._seconds.observe(labels, handled.seconds)
        if handled.redelivered:
            self._redeliveries.labels(*labels).inc()
        for event in handled.events:
            if type(event) is e.UsageRecorded:
                self._tokens.labels(handled.queue.pool).inc(event.usage.tokens)
                self._usd.labels(handled.queue.pool).inc(event.usage.usd)
            elif handled.ir and handled.event:
                for tier, passed in _verdicts(handled.event, event) + _confidence(handled.ir, event):
                    self._gate.add((tier, "passed" if passed else "failed"))

    def stored(self, origin: Origin, events: Sequence[e.Event]) -> None:
        for event in events:
            if type(event) not in _COUNTED:
                continue
            if state := _EFFECT_STATES.get(type(event)):
                self._effects.add((state,))
            elif type(event) is e.Halted:
                self._runs.add((event.status, event.failure.code if event.failure else ""))
            elif type(event) is e.TaskDecided and event.verdict in ("approved", "rejected"):
                self._gate.add(("people", "passed" if event.verdict == "approved" else "failed"))

    def filter(self, record: logging.LogRecord) -> bool:
        """Counts the log records about receipts that contradict the ledger, and lets every log record through.

        A receipt that arrives late is stored outside any delivery, so these receipts are counted from the log.
        """
        if getattr(record, "contradicts_ledger", False):
            self._contradictions.inc()
        return True

    async def survey_queues(self, journal: Journal) -> None:
        """Updates the gauges of backlogs and workers.

        Every gateway reports these gauges for the whole deployment, so a query should take the `max` across gateways
        and not the sum.
        """
        offered, workers = await catalog.capabilities(journal), await catalog.workers(journal)
        for queue in (*routing.FIXED_QUEUES, *map(routing.pool_of, offered.values())):
            waiting, age_s = await journal.queues.backlog(queue)
            self._backlog.labels(*_labels(queue)).set(waiting)
            self._oldest.labels(*_labels(queue)).set(age_s or 0)
            self._workers.labels(*_labels(queue)).set(workers[queue])

    async def survey_tasks(self, journal: Journal) -> int:
        """Updates the gauges of open tasks and set-aside messages, and returns how many runs it read.

        It reads one page at a time, so memory does not grow with the number of waiting runs.
        """
        now, runs, set_aside = journal.now(), 0, 0
        counts, oldest = dict.fromkeys(_TASK_KINDS, 0), dict.fromkeys(_TASK_KINDS, now)
        commands = dict.fromkeys(await catalog.capabilities(journal), 0)
        async for entry in index.newest(journal, index.NEEDS_ATTENTION, first_page=1000):
            runs, set_aside = runs + 1, set_aside + entry.set_aside
            for capability in entry.set_aside_calls:
                commands[capability] = commands.get(capability, 0) + 1
            for kind, opened_at in entry.tasks.values():
                counts[kind] += 1
                oldest[kind] = min(oldest[kind], opened_at)
        for kind in _TASK_KINDS:
            self._tasks.labels(kind).set(counts[kind])
            self._task_age.labels(kind).set(now - oldest[kind])
        self._set_aside.set(set_aside)
        self._set_aside_commands.clear()
        for capability, count in commands.items():
            self._set_aside_commands.labels(capability).set(count)
        return runs


def _confidence(ir: IR, result: e.Event) -> list[tuple[str, bool]]:
    """Returns a (tier, passed) pair for each confidence threshold of the step that `result` verified."""
    if not isinstance(result, e.Verified) or result.confidence is None:
        return []
    tests = (each for each in ir.step(result.step).assessors if isinstance(each, Confidence))
    return [("confidence", result.confidence >= each.minimum) for each in tests]


def _verdicts(candidate: e.Event, result: e.Event) -> list[tuple[str, bool]]:
    """Returns a (tier, passed) pair for each tier of verification that `candidate` went through.

    `result` is the verify stage's verdict on `candidate`.
    """
    if type(result) not in _VERDICTS:
        return []
    failure = getattr(result, "failure", None)
    if getattr(candidate, "assessor", None) is not None:
        unscored = failure and failure.code != "verification_failed"
        return [] if unscored else [("judges" if isinstance(candidate, e.Replied) else "evaluators", not failure)]
    schema = [] if type(candidate) is e.Previewed else [("schema", True)]
    if failure is None:
        return [*schema, *([("conditions", True)] if getattr(result, "checks", ()) else [])]
    at_a_condition = (failure.path or "").startswith(("steps[", "acceptance."))
    return [*schema, ("conditions", False)] if at_a_condition else [("schema", False)]
