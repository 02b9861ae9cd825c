"""Finds what a record on the gateway's queue gives notice of, and which endpoints ask for that."""

from bisect import bisect_left
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import NamedTuple

from interlock.contracts import events as e
from interlock.contracts import visibility
from interlock.contracts.envelopes import Malformed
from interlock.contracts.notices import NoticeType, Subscription
from interlock.journal import subjects
from interlock.journal.run import views
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal, OpenedRecord

_RECORDS_AT_ONCE = 32
_TYPE_OF_STATUS: dict[str, NoticeType] = {
    "succeeded": "run_succeeded",
    "failed": "run_failed",
    "cancelled": "run_cancelled",
}


class Occasion(NamedTuple):
    """One thing to give notice of. It holds none of the run's values."""

    type: NoticeType
    detail: str | None = None
    """For a task, the part of its id after the run's. For a run, the code of the error that stopped it."""

    def task_in(self, run: str) -> str | None:
        return f"{run}.{self.detail}" if self.type.startswith("task_") else None


async def occasions_of(journal: Journal, cached: CachedRun, message: OpenedRecord) -> list[Occasion]:
    """Returns a record's occasions. They come from the records before it, since the run may have moved on since."""
    event = message.event
    if isinstance(event, e.TasksAnnounced):
        return await _since_last_announcement(_planned_before(journal, cached, message))
    if isinstance(event, e.Attested):
        return await _ending(_planned_before(journal, cached, message), event.round)
    return [Occasion("run_set_aside", "set_aside")] if isinstance(event, e.SetAside) and event.blocks else []


async def _planned_before(journal: Journal, cached: CachedRun, message: OpenedRecord) -> AsyncIterator[e.Event]:
    """Yields the events before the message's last one that the plan stage wrote, newest first."""
    for event in reversed(message.envelope.events[:-1]):
        yield event
    history = journal.history(message.envelope.run)
    for end in range(bisect_left(cached.links, (message.record.sequence, "")), 0, -_RECORDS_AT_ONCE):
        page = [sequence for sequence, _ in cached.links[max(0, end - _RECORDS_AT_ONCE) : end]]
        records = await journal.storage.read(history, page[0] - 1, len(page))
        if len(records) < len(page):
            records = (await journal.read(history, page[0] - 1, page[-1]))[: len(page)]
        for record in (each for each in reversed(records) if subjects.sender_of(each.subject) == "plan"):
            with suppress(Malformed):
                for event in reversed((await journal.open(record)).envelope.events):
                    yield event


async def _since_last_announcement(events: AsyncIterator[e.Event]) -> list[Occasion]:
    found = []
    async for event in events:
        match event:
            case e.TasksAnnounced():
                break
            case e.TaskOpened():
                found.append(Occasion("task_opened", event.id.rpartition(".")[2]))
            case e.TaskReminded():
                found.append(Occasion("task_reminded", event.task.rpartition(".")[2]))
            case e.TaskEscalated():
                found.append(Occasion("task_escalated", event.task.rpartition(".")[2]))
    return list(dict.fromkeys(reversed(found)))


async def _ending(events: AsyncIterator[e.Event], round: int) -> list[Occasion]:
    finished = None
    async for event in events:
        if isinstance(event, e.Finished) and event.round == round:
            finished = event
        elif finished and isinstance(event, e.Halted):
            return [Occasion(_TYPE_OF_STATUS[event.status], finished.failure.code if finished.failure else None)]
    return []


def roles_of(state: RunState, task: e.TaskOpened) -> tuple[str, ...]:
    """Returns a task's roles, with the one that it has been escalated to."""
    added = [task.escalate_to] if task.escalate_to and task.id in state.escalated else []
    return tuple(dict.fromkeys((*task.roles, *added)))


def is_wanted(occasion: Occasion, state: RunState, subscriptions: Iterable[Subscription]) -> bool:
    """Whether any of an endpoint's entries asks for this occasion."""
    task = state.tasks.get(occasion.task_in(state.run) or "")
    return any(
        _asks_of_task(each, occasion, state, task) if task else _asks_of_run(each, occasion, state)
        for each in subscriptions
    )


def _asks_of_run(subscription: Subscription, occasion: Occasion, state: RunState) -> bool:
    role = subscription.role
    return occasion.type in subscription.on and (
        role is None or visibility.may_see("", frozenset({role}), views.summary(state))
    )


def _asks_of_task(subscription: Subscription, occasion: Occasion, state: RunState, task: e.TaskOpened) -> bool:
    role, on = subscription.role, subscription.on
    if (
        role is None
        or role in task.roles
        or (role == visibility.OPERATOR and (task.kind == "reconcile" or not task.roles))
    ):
        return occasion.type in on
    if role != task.escalate_to or task.id not in state.escalated or occasion.type == "task_opened":
        return False
    # For the role that is added, the escalation is when the task opens.
    return occasion.type in on or (occasion.type == "task_escalated" and "task_opened" in on)
