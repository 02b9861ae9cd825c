"""Decides which buttons a principal sees on a task.

It uses the gateway's access rules. The gateway enforces those rules again when a decision is posted.
"""

from typing import NamedTuple

from interlock.contracts.views import Task
from interlock.services.gateway import access
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import sees_secrets


class TaskActions(NamedTuple):
    """A task, with the verbs that one principal may use on it. If there are none, `refusal` says why."""

    task: Task
    refusal: str | None
    verbs: tuple[str, ...]
    readable: bool
    """Whether the task's values, including its message, may be shown to this principal."""


def for_task(caller: Caller, task: Task) -> TaskActions:
    if caller.name in task.approved_by:
        return TaskActions(task, "You have already approved this. It waits for someone else", (), True)
    if refusal := access.why_not_decide(caller, task):
        return TaskActions(task, refusal, (), sees_secrets(caller, task.submitter))
    return TaskActions(task, None, task.takes, True)
