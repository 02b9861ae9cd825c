"""Which buttons a principal gets. The gateway's own rules say, and it applies them again to what is sent. Pure."""

from collections.abc import Callable
from typing import NamedTuple

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Task
from interlock.journal.state import RunState
from interlock.services.gateway import access, decisions
from interlock.services.gateway.access import Caller


class Offer(NamedTuple):
    task: Task
    refusal: str | None
    verbs: tuple[str, ...]
    readable: bool
    """Whether its values may be shown. Its message is one of them."""


def sees_secrets(caller: Caller, submitter: str) -> bool:
    return caller.name == submitter or bool(caller.roles & {access.OPERATOR, access.AUDITOR})


def on_task(caller: Caller, task: Task) -> Offer:
    if refusal := access.why_not_decide(caller, task):
        return Offer(task, refusal, (), sees_secrets(caller, task.submitter))
    return Offer(task, None, task.takes, True)


def on_run(caller: Caller, state: RunState) -> set[str]:
    """Those of cancel, rollback and resume that would change something."""
    if state.inbox.erased:
        return set()
    acts: dict[str, Callable[[], list[e.Event]]] = {"cancel": lambda: decisions.cancel(caller, state, False)}
    if state.inbox.receipts:
        acts["rollback"] = lambda: decisions.cancel(caller, state, True)
    if state.ended or state.inbox.set_aside:
        acts["resume"] = lambda: decisions.resume(caller, state)
    return {name for name, act in acts.items() if _adds_events(act)}


def _adds_events(act: Callable[[], list[e.Event]]) -> bool:
    try:
        return bool(act())
    except InterlockError:
        return False
