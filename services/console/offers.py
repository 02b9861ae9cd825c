"""Which buttons a principal gets. The gateway's own rules say, and it applies them again to what is sent. Pure."""

from collections.abc import Callable
from typing import Any, NamedTuple

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Task
from interlock.journal.state import Inbox, RunState, StepState
from interlock.services.gateway import access, decisions
from interlock.services.gateway.access import Caller

# A task's view does not say what approving it does, except in the advice that ends its message.
_OVERRULES = "Approve to accept it anyway."
_RENEWS = "Approve to allow as much again."


class Offer(NamedTuple):
    task: Task
    refusal: str | None
    verbs: tuple[str, ...]
    readable: bool
    """Whether its values may be shown. Its message is one of them."""


def sees_secrets(caller: Caller, submitter: str) -> bool:
    return caller.name == submitter or bool(caller.roles & {access.OPERATOR, access.AUDITOR})


def on_task(caller: Caller, task: Task, submitter: str) -> Offer:
    if refusal := _why_not_decide(caller, task, submitter):
        return Offer(task, refusal, (), sees_secrets(caller, submitter))
    takes_answer = task.capability is None and not task.message.endswith(_RENEWS)
    verbs = {
        "approval": ("approve", "reject"),
        "review": ("approve", "answer", "reject") if takes_answer else ("approve", "reject"),
        "question": ("answer", "reject"),
        "reconcile": ("resolve",),
    }
    return Offer(task, None, verbs.get(task.kind, ()), True)


def _why_not_decide(caller: Caller, task: Task, submitter: str) -> str | None:
    """From just as much of the run's state as the rule reads, so that a list need not fetch journals."""
    kind: Any = task.kind
    passes = task.error is None or task.message.endswith(_OVERRULES)
    opened = e.TaskOpened(task.id, kind, task.step, "", task.roles, on_approve="pass" if passes else "retry")
    mutation = e.Mutation(task.capability, "", {}, submitter, 0) if task.capability else None
    inbox = Inbox(submitted=e.Submitted(submitter, "", {}, ""))
    state = RunState(task.run, inbox, steps={task.step: StepState(task.step, "", mutation=mutation)})
    return access.why_not_decide(caller, state, opened)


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
