"""Simulates the people who decide a dry run's tasks, as the scenario scripts them."""

from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.scenarios import Response
from interlock.contracts.settings import Principal
from interlock.contracts.values import Json
from interlock.contracts.views import Task
from interlock.services.authoring.dry_run.scripted import Script, names_of
from interlock.services.gateway import access

_ANONYMOUS = "dry-run-person"
_APPROVE = Response(does="approve")


class GatewayRequest(NamedTuple):
    """A request that a simulated person sends to the gateway."""

    principal: str
    verb: str
    body: dict[str, Json]


class People:
    """Turns a scenario's `people` section into requests that decide open tasks."""

    def __init__(self, script: Script, principals: dict[str, Principal]) -> None:
        """When a scripted response names nobody, an anonymous person is made up and added to `principals`."""
        self._script, self._principals = script, principals
        self._anonymous_names = (_ANONYMOUS + f"-{number}" * (number > 1) for number in count(1))
        self._queued: dict[str, list[str]] = {}
        """For each step, the named approvers who have yet to approve. A step's approvals open one after another."""
        self._refusals: dict[tuple[str, str], str] = {}
        self._last_response: dict[str, Response] = {}
        """For each task, the last response that was applied to it. An amendment is kept under its step's name."""
        self._delayed: dict[str, Response] = {}
        self.wakes: dict[str, float] = {}
        """For each task whose next person acts only later, the time at which they do."""
        self.expiring: set[str] = set()

    def requests(self, task: Task, opened: e.TaskOpened, now: float) -> list[GatewayRequest]:
        """Returns the next requests to send about an open task. An empty list leaves the task open."""
        if task.id in self.expiring or self.wakes.get(task.id, now) > now:
            return []
        self.wakes.pop(task.id, None)
        if queue := self._queued.get(task.step):
            return [] if self._awaits_escalation(queue, task, opened, now) else [self._next_approver(task)]
        if (response := self._delayed.pop(task.id, None) or self._next_response(task, now)) is None:
            return []
        if response.does == "expire":
            if task.expires_at is None:
                raise InterlockError("invalid_input", f"the task of {task.step} never expires")
            self.expiring.add(task.id)
            return []
        if response.by and response.does == "approve":
            self._queued[task.step] = list(response.by)
            return self.requests(task, opened, now)
        if response.by and self._awaits_escalation(response.by, task, opened, now):
            self._delayed[task.id] = response
            return []
        needed = max(task.count - len(task.approved_by), 1) if response.does == "approve" else 1
        return [
            _request(name, response, task)
            for name in response.by or [self._new_anonymous_person(task) for _ in range(needed)]
        ]

    def _next_response(self, task: Task, now: float) -> Response | None:
        """Takes the scenario's next response to a task. Returns None if there is none, or if it is for later."""
        response = self._script.next_entry("people", self._script.world.people, names_of(task.step))
        if response is None:
            return None
        # A scenario's last response repeats for ever. The same approvers again would add nothing to a task, and the
        # same amendment again would change nothing in the task that it opened.
        subject = task.step if response.amend else task.id
        if (response.by or response.amend) and self._last_response.get(subject) is response:
            return None
        self._last_response[subject] = response
        if response.after:
            self._delayed[task.id], self.wakes[task.id] = response, now + response.after
            return None
        return response

    def _awaits_escalation(self, names: list[str], task: Task, opened: e.TaskOpened, now: float) -> bool:
        """Whether none of these people may decide the task yet, and one may once it is escalated."""
        if opened.escalate_at is None or opened.escalate_at <= now or opened.escalate_to is None:
            return False
        escalated = replace(task, roles=(*task.roles, opened.escalate_to))
        before, after = ([name for name in names if not self._refusal(name, each)] for each in (task, escalated))
        if before or not after:
            return False
        self._refusals.update({(task.step, name): "the task was never escalated" for name in after})
        self.wakes[task.id] = opened.escalate_at
        return True

    def _refusal(self, name: str, task: Task) -> str | None:
        return access.why_not_decide(access.Caller(name, frozenset(self._principals[name].roles)), task)

    def unused(self) -> list[str]:
        """Returns a message for each person who was named to approve a step, and did not."""
        return [
            f"{name} may not approve {step}: {self._refusals[step, name]}"
            if (step, name) in self._refusals
            else f"{name} is named to approve {step}, which needed no more approvals"
            for step, names in self._queued.items()
            for name in names
        ]

    def _next_approver(self, task: Task) -> GatewayRequest:
        """Returns an approval by the first queued person who may decide the task.

        If none of them may, the first person's approval is returned anyway, so that the gateway says why it is refused.
        """
        queue, entitled = self._queued[task.step], []
        for name in queue:
            if refusal := self._refusal(name, task):
                self._refusals[task.step, name] = refusal
            elif name not in task.excluded:
                entitled.append(name)
        name = (entitled or queue)[0]
        queue.remove(name)
        return _request(name, _APPROVE, task)

    def _new_anonymous_person(self, task: Task) -> str:
        """Adds a new principal who may decide the task, so that quorums and separate approvals can be met."""
        name = next(self._anonymous_names)
        self._principals[name] = Principal(roles=sorted({*task.roles, access.OPERATOR}))
        return name


def _request(principal: str, response: Response, task: Task) -> GatewayRequest:
    if "answer" in response.model_fields_set:
        return GatewayRequest(principal, "answer", {"value": response.answer})
    if "receipt" in response.model_fields_set:
        return GatewayRequest(principal, "resolve", {"receipt": response.receipt})
    if response.amend:
        return GatewayRequest(principal, "amend", {"value": response.amend, "hash": task.hash})
    if response.does == "not_applied":
        return GatewayRequest(principal, "resolve", {"not_applied": True})
    return GatewayRequest(principal, str(response.does), {"hash": task.hash})
