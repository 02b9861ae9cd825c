"""The people of a dry run: who a scenario says decides each task, or stand-ins where it names nobody."""

from itertools import count
from typing import NamedTuple

from interlock.contracts.errors import InterlockError
from interlock.contracts.scenarios import Response
from interlock.contracts.settings import Principal
from interlock.contracts.values import Json
from interlock.contracts.views import Task
from interlock.services.authoring.dry_run.scripted import Script, names_of
from interlock.services.gateway import access

_STAND_IN = "dry-run-person"
_APPROVE = Response(does="approve")


class Act(NamedTuple):
    """One request to the gateway."""

    principal: str
    verb: str
    body: dict[str, Json]


class People:
    def __init__(self, script: Script, principals: dict[str, Principal]) -> None:
        """Stand-ins are added to `principals`."""
        self._script, self._principals = script, principals
        self._stand_ins = (_STAND_IN + f"-{number}" * (number > 1) for number in count(1))
        self._queued: dict[str, list[str]] = {}
        """By step, those who are named to approve it and have not yet. A step's approvals open one after another."""
        self._refusals: dict[tuple[str, str], str] = {}
        self._heard: dict[str, Response] = {}
        """By task, the last response that was used on it."""
        self.expiring: set[str] = set()

    def acts(self, task: Task) -> list[Act]:
        """What is done next about an open task. Nothing leaves it open."""
        if task.id in self.expiring:
            return []
        if self._queued.get(task.step):
            return [self._next_approver(task)]
        response = self._script.turn("people", self._script.world.people, names_of(task.step))
        # The last response repeats for ever, and saying it again would add no approver.
        if response is None or (response.by and self._heard.get(task.id) is response):
            return []
        self._heard[task.id] = response
        if response.does == "expire":
            if task.expires_at is None:
                raise InterlockError("invalid_input", f"the task of {task.step} never expires")
            self.expiring.add(task.id)
            return []
        if response.by and response.does == "approve":
            self._queued[task.step] = list(response.by)
            return [self._next_approver(task)]
        needed = max(task.count - len(task.approved_by), 1) if response.does == "approve" else 1
        return [_act(name, response, task) for name in response.by or [self._stand_in(task) for _ in range(needed)]]

    def unused(self) -> list[str]:
        """A problem for each person who was named to approve a step, and did not."""
        return [
            f"{name} may not approve {step}: {self._refusals[step, name]}"
            if (step, name) in self._refusals
            else f"{name} is named to approve {step}, which needed no more approvals"
            for step, names in self._queued.items()
            for name in names
        ]

    def _next_approver(self, task: Task) -> Act:
        """The first in the queue who may approve this task. If nobody may, the gateway will say why."""
        queue, entitled = self._queued[task.step], []
        for name in queue:
            refusal = access.why_not_decide(access.Caller(name, frozenset(self._principals[name].roles)), task)
            if refusal:
                self._refusals[task.step, name] = refusal
            elif name not in task.excluded:
                entitled.append(name)
        name = (entitled or queue)[0]
        queue.remove(name)
        return _act(name, _APPROVE, task)

    def _stand_in(self, task: Task) -> str:
        """A new person each time, so that quorums and separate approvals are met."""
        name = next(self._stand_ins)
        self._principals[name] = Principal(roles=sorted({*task.roles, access.OPERATOR}))
        return name


def _act(principal: str, response: Response, task: Task) -> Act:
    if "answer" in response.model_fields_set:
        return Act(principal, "answer", {"value": response.answer})
    if "receipt" in response.model_fields_set:
        return Act(principal, "resolve", {"receipt": response.receipt})
    if response.does == "not_applied":
        return Act(principal, "resolve", {"not_applied": True})
    return Act(principal, str(response.does), {"hash": task.hash})
