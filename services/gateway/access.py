"""The rules for who may see a run, control it, and decide its tasks. They do no I/O."""

from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts import visibility
from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Event, Request, TokenUse
from interlock.contracts.settings import Settings
from interlock.contracts.views import RunSummary, Task
from interlock.journal.run.state import RunState

OPERATOR, AUDITOR = visibility.OPERATOR, visibility.AUDITOR


class Caller(NamedTuple):
    """The principal who makes a request, with that principal's roles."""

    name: str
    roles: frozenset[str]
    sees_all: bool = False
    """True if the caller opened an embedded journal without naming a principal, and so can read its file anyway."""
    token: TokenUse | None = None
    """The API token that the request came with. It is recorded with what the caller does to a run."""

    @staticmethod
    def named(name: str, settings: Settings, sees_all: bool = False) -> "Caller":
        """Returns the caller of that name, with the roles that the settings give it."""
        return Caller(name, frozenset(settings.roles_of(name)), sees_all)

    def with_token(self, events: list[Event]) -> list[Event]:
        """Returns the events, with the caller's token in each of those that record a request."""
        return [replace(each, token=self.token) if isinstance(each, Request) else each for each in events]


def may_see(caller: Caller, run: RunSummary) -> bool:
    return caller.sees_all or visibility.may_see(caller.name, caller.roles, run)


def is_operator(caller: Caller) -> bool:
    return caller.sees_all or OPERATOR in caller.roles


def may_see_schedule(caller: Caller, runs_as: str) -> bool:
    return is_operator(caller) or AUDITOR in caller.roles or caller.name == runs_as


def require_steering(caller: Caller, state: RunState, verb: str) -> None:
    """Raises `forbidden` unless the caller may signal, cancel or resume the run."""
    if caller.name != state.principal and not caller.roles & {OPERATOR, state.escalation}:
        who = "its submitter, an operator" + (f" or the role {state.escalation}" if state.escalation else "")
        raise InterlockError("forbidden", f"{caller.name} may not {verb} the run {state.run}; {who} may")


def why_not_decide(caller: Caller, task: Task) -> str | None:
    """Returns the reason why the caller may not decide the task, or None if the caller may."""
    if task.clears_effect and caller.name == task.submitter:
        return f"{caller.name} submitted this run, and so cannot approve its effects"
    if caller.name in task.excluded:
        return f"{caller.name} has given another approval for this effect, and the two must come from different people"
    if caller.roles & set(task.roles) or (OPERATOR in caller.roles and (task.kind == "reconcile" or not task.roles)):
        return None
    if not task.roles:
        return None if caller.name == task.submitter else f"this task is for {task.submitter} or an operator"
    return f"this task is for the role {' or '.join(task.roles)}, which {caller.name} does not have"
