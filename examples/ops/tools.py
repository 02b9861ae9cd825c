"""A pretend cluster. Every change that it is sent becomes a line of .interlock/changes.jsonl, even a repeated one."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from interlock.contracts import Context, Toolbox

CHANGES = Path(__file__).parent / ".interlock" / "changes.jsonl"
Service = Literal["checkout", "search", "database"]
tools = Toolbox()


class Status(BaseModel):
    healthy: bool
    replicas: int


class Change(BaseModel):
    service: Service
    action: Literal["restart", "scale"]
    replicas_before: int
    replicas: int
    key: str


def changes() -> list[Change]:
    return [Change(**json.loads(line)) for line in CHANGES.read_text().splitlines()] if CHANGES.exists() else []


def apply(service: Service, action: Literal["restart", "scale"], replicas: int, ctx: Context) -> Change:
    before = status(service).replicas
    change = Change(service=service, action=action, replicas_before=before, replicas=replicas, key=ctx.idempotency_key)
    CHANGES.parent.mkdir(exist_ok=True)
    with CHANGES.open("a") as file:
        file.write(change.model_dump_json() + "\n")
    return change


@tools.read("ops.status", authoritative=True)
def status(service: Service) -> Status:
    """Says whether a service is healthy, and how many replicas it has."""
    own = [each for each in changes() if each.service == service]
    healthy = service != "checkout" or any(each.action == "restart" for each in own)
    return Status(healthy=healthy, replicas=own[-1].replicas if own else 2)


@tools.effect("ops.restart", settles_within="1s")
def restart(service: Service, ctx: Context) -> Change:
    """Restarts every replica of a service."""
    return apply(service, "restart", status(service).replicas, ctx)


@tools.effect("ops.scale", settles_within="1s")
def scale(service: Service, replicas: int, ctx: Context) -> Change:
    """Sets how many replicas a service has."""
    return apply(service, "scale", replicas, ctx)


@scale.rollback
def scale_back(receipt: Change, ctx: Context) -> None:
    apply(receipt.service, "scale", receipt.replicas_before, ctx)


@restart.reconcile
@scale.reconcile
def find_change(ctx: Context) -> Change | None:
    return next((each for each in changes() if each.key == ctx.idempotency_key), None)
