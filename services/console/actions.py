"""Which buttons a principal gets. The gateway's own rules say, and it applies them again to what is sent. Pure."""

from typing import NamedTuple

from interlock.contracts.views import Task
from interlock.services.gateway import access
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import sees_secrets


class Offer(NamedTuple):
    task: Task
    refusal: str | None
    verbs: tuple[str, ...]
    readable: bool
    """Whether its values may be shown. Its message is one of them."""


def on_task(caller: Caller, task: Task) -> Offer:
    if caller.name in task.approved_by:
        return Offer(task, "You have already approved this. It waits for someone else", (), True)
    if refusal := access.why_not_decide(caller, task):
        return Offer(task, refusal, (), sees_secrets(caller, task.submitter))
    return Offer(task, None, task.takes, True)
