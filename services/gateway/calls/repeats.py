"""Decides which run answers a call that has been made before. It does no I/O.

The runs of one call are numbered from 1, and their ids are made from the call. So any gateway finds them, after any
crash, and two calls at once compete for the same id.
"""

import re

from interlock.contracts import verbs
from interlock.contracts.values import canonical_digest
from interlock.journal.run import views
from interlock.journal.run.state import RunState

_RUN_ID = re.compile(r"call-[0-9a-f]{20}(-[0-9]+)?")


def first_run(principal: str, call: verbs.Call) -> str:
    """Returns the id of a call's first run. It depends on the request alone, and not on any schema or setting."""
    parts = [principal, call.kind, call.name, call.args or {}, call.key, call.request_id or ""]
    return "call-" + canonical_digest(parts).removeprefix("sha256:")[:20]


def numbered(first: str, number: int) -> str:
    return first if number == 1 else f"{first}-{number}"


def is_call_run(run: str) -> bool:
    """Whether an id is kept for calls. If anyone could submit one, they could block another principal's call."""
    return bool(_RUN_ID.fullmatch(run))


def may_try_again(state: RunState) -> bool:
    """Whether the same call starts another run after this one: it failed, nobody said no, and nothing was applied."""
    if views.status(state) != "failed" or state.inbox.erased:
        return False
    # An answer may be a "no" as well, on which the workflow then failed.
    was_refused = any(decision.verdict in ("rejected", "answered") for decision in state.inbox.decisions.values())
    return not was_refused and all(effect.state == "not_applied" for effect in views.run_view(state, None).effects)
