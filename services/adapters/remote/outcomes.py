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
    """Returns the failure that a reply means, or None for a success.

    `reply` holds the variables that the conditions read, and lacks `body` if the body could not be read. `default` is
    what the reply would mean with no conditions. If a condition cannot be evaluated, or more than one holds, the result
    is a failure that is neither `not_applied` nor `not_found`.
    """

    def failure(reason: str) -> RemoteFailure:
        """Returns a failure that is retried as `default` would be, but is neither `not_applied` nor `not_found`."""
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
