"""The results that an agent gets: `run`, `status`, one of `output`, `tasks` and `error`, and words for its model."""

import msgspec

from interlock.contracts import verbs
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.values import Json
from interlock.contracts.views import Run, Task
from interlock.services.mcp_server.tools import STATUS

Result = dict[str, Json]

# The other fields are for whoever decides the task, and may hold values from deep inside a workflow.
_TASK_FIELDS = (
    *("id", "kind", "step", "message", "title", "roles", "count", "approved_by", "expires_at"),
    *("capability", "args", "hash"),
)


def of_run(run: Run, called: verbs.Called | None = None, only_reads: bool = False) -> Result:
    """`called` is the gateway's reply to the call, or None if the agent asked for the run's status."""
    result: Result = {"run": run.run, "status": run.status}
    notes = []
    if called and (earlier := called.earlier_error):
        notes.append(f"An earlier try of this call failed ({earlier.code}: {earlier.message}), so this is a new one.")
    if run.status == "succeeded":
        is_repeat = called is not None and called.is_repeat
        reused = [effect.state == "reused" for effect in run.effects]
        result |= {"output": run.output, "reused": is_repeat or any(reused)}
        if is_repeat or (reused and all(reused)):
            notes.append("This is done. An earlier call did it, so this is that call's result, and nothing was redone.")
        elif any(reused):
            notes.append("Part of this had been done by an earlier call, and was not done again.")
    elif run.status in ("running", "waiting"):
        result["tasks"] = [_task(task) for task in run.tasks]
        again = "" if only_reads else ", or make the same call again,"
        notes += [_why_unfinished(run), f"Call {STATUS.name} with this run{again} to get the result."]
    else:
        stopped = Failure("cancelled" if run.status == "cancelled" else "workflow_failed", f"the run is {run.status}")
        result["error"] = _error(run.error or stopped)
        notes.append(_what_was_applied(run))
    if run.archived:
        notes.append("The run has been archived, so its values are no longer in the journal.")
    if run.erased:
        notes.append("The run's values have been erased.")
    return result | ({"message": " ".join(filter(None, notes))} if any(notes) else {})


def of_refusal(error: InterlockError) -> Result:
    """The result of a call that has no run to report on."""
    result: Result = {"run": None, "status": "failed", "error": _error(error.failure())}
    if error.code in ("unavailable", "overloaded"):
        result["message"] = "The call may or may not have been stored. It is safe to make exactly the same call again."
    return result


def _task(task: Task) -> Json:
    return msgspec.to_builtins({name: getattr(task, name) for name in _TASK_FIELDS})


def _error(failure: Failure) -> dict[str, Json]:
    return {"code": failure.code, "message": failure.message, "reason": failure.reason, "path": failure.path}


def _why_unfinished(run: Run) -> str:
    if any(task.kind == "reconcile" for task in run.tasks):
        return "It is not known whether this was applied, and a person must find out. Do not try it another way."
    if run.tasks:
        return "This is not done yet: it waits for a person's decision, which you cannot give. Tell the user."
    if run.waiting_for:
        return f"This is not done yet: it waits for {' and '.join(run.waiting_for)}."
    return "This is not done yet: it is still running."


def _what_was_applied(run: Run) -> str:
    stands = [effect.capability for effect in run.effects if effect.state == "applied"]
    said_no = run.status == "cancelled" or (run.error is not None and run.error.reason == "rejected")
    advice = " A person stopped this, so do not ask again unless the user tells you to." if said_no else ""
    if stands:
        return f"Before it stopped, this applied {', '.join(dict.fromkeys(stands))}.{advice}"
    is_untouched = run.effects and all(effect.state in ("not_applied", "reused") for effect in run.effects)
    return f"This call changed nothing.{advice}" if is_untouched else advice.strip()
