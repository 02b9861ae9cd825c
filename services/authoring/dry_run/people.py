"""Simulates the people who decide a dry run's tasks, as the scenario scripts them."""

from itertools import count
from typing import NamedTuple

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
        """For each task, the last response that was applied to it."""
        self.expiring: set[str] = set()

    def requests(self, task: Task) -> list[GatewayRequest]:
        """Returns the next requests to send about an open task. An empty list leaves the task open."""
        if task.id in self.expiring:
            return []
        if self._queued.get(task.step):
            return [self._next_approver(task)]
        response = self._script.next_entry("people", self._script.world.people, names_of(task.step))
        # A scenario's last response repeats for ever. If it names its approvers, sending it to the same task again
        # would add no new approver.
        if response is None or (response.by and self._last_response.get(task.id) is response):
            return []
        self._last_response[task.id] = response
        if response.does == "expire":
            if task.expires_at is None:
                raise InterlockError("invalid_input", f"the task of {task.step} never expires")
            self.expiring.add(task.id)
            return []
        if response.by and response.does == "approve":
            self._queued[task.step] = list(response.by)
            return [self._next_approver(task)]
        needed = max(task.count - len(task.approved_by), 1) if response.does == "approve" else 1
        return [
            _request(name, response, task)
            for name in response.by or [self._new_anonymous_person(task) for _ in range(needed)]
        ]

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
            refusal = access.why_not_decide(access.Caller(name, frozenset(self._principals[name].roles)), task)
            if refusal:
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
    if response.does == "not_applied":
        return GatewayRequest(principal, "resolve", {"not_applied": True})
    return GatewayRequest(principal, str(response.does), {"hash": task.hash})
