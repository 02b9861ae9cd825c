"""Applies a remote tool's `outcomes`: the operator's conditions that say what a provider's reply means."""

import json
from collections.abc import Mapping

from interlock.contracts.cel import expressions
from interlock.contracts.errors import InterlockError
from interlock.contracts.tool_settings import Outcomes
from interlock.contracts.values import Json, coerce_storable
from interlock.services.adapters.remote.credentials import Secrets
from interlock.services.adapters.remote.endpoint import RemoteFailure

_SUCCESSES = ("applied", "succeeded")
MAX_DETAIL_LENGTH = 300


def failure_of(
    outcomes: Outcomes, reply: Mapping[str, Json], default: RemoteFailure | None, secrets: Secrets
) -> RemoteFailure | None:
    """The failure that this reply means, or None for a success. `default` is what it would mean with no conditions.

    `reply` holds the conditions' variables. It lacks `body` if that could not be read.
    A reply that the conditions do not decide never counts as applied, as not applied or as not found.
    """

    def failure(reason: str) -> RemoteFailure:
        """It keeps the default's advice on retrying, and none of its promises."""
        detail = default or secrets.hide(json.dumps(reply.get("body"), ensure_ascii=False))[:MAX_DETAIL_LENGTH]
        transient, wait_s = (default.transient, default.retry_after_s) if default else (False, None)
        return RemoteFailure(f"{secrets.hide(reason)}: {detail}", transient=transient, retry_after_s=wait_s)

    if not (conditions := outcomes.conditions):
        return default
    scope = {name: coerce_storable(value) for name, value in reply.items()}
    try:
        holding = [name for name, condition in conditions.items() if expressions.holds(condition, scope)]
    except InterlockError as error:
        return failure(f"the outcomes cannot be decided ({error.message})")
    match holding:
        case [] if default is None and conditions.keys() & _SUCCESSES:
            return failure("none of the outcomes holds")
        case []:
            return default
        case [name] if name in _SUCCESSES:
            return None if "body" in reply else failure("the body cannot be read")
        case [name]:
            decided = failure(f"outcomes.{name} holds")
            decided.not_applied, decided.not_found = name == "not_applied", name == "not_found"
            decided.transient = decided.transient and not decided.not_found
            return decided
    return failure(f"the outcomes {' and '.join(holding)} hold at once")
