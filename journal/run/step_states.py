"""The states of a step, and the one table of the events that move a step between them.

A step is created `ready`, by the `NodeEntered` or `Completed` event that names it. The plan stage gives the step a
command, which makes it `running`. A result changes no state by itself: the plan stage reads the result, and writes the
event that changes the state. A step goes from `ready` to `running` once for its own command and once for each assessor
or tool call, until it is `verified`.

    ready      The plan stage can take the step's next action.
    running    Another stage is handling the step's command, or the plan stage has yet to act on the result.
    retrying   The step waits for its backoff to end.
    deferred   The step's model call waits for other calls to give back reserved budget.
    paused     The step waits for a time, a signal, or another step's attempt on the same key.
    waiting    The step waits for a person to decide a task.
    verified   The step has passed its gate and written its artifact.
    failed     The step has raised an error.
    cancelled  The step was stopped before it finished.

The fold takes each new state from the table. It does not check the old state, because a stored run must always fold.
Instead, the tests check that the planner writes each event only in a state that the table allows.
"""

from typing import Literal

from interlock.contracts import events as e

StepStatus = Literal["ready", "running", "retrying", "deferred", "paused", "waiting", "verified", "failed", "cancelled"]

IN_FLIGHT: tuple[StepStatus, ...] = ("running", "retrying", "deferred")
"""The states that a step leaves without a person or a signal."""
ACTIVE: tuple[StepStatus, ...] = ("ready", *IN_FLIGHT, "paused")

TRANSITIONS: dict[type[e.PlanEvent], tuple[tuple[StepStatus, ...], StepStatus]] = {
    e.Command: (ACTIVE, "running"),
    e.GateTierPassed: (("ready", "running", "paused"), "ready"),
    e.ConversationExtended: (("ready", "running"), "ready"),
    e.FanOutStarted: (("ready",), "ready"),
    e.Restarted: (("ready", "running", "paused"), "ready"),
    e.EffectAmended: (("ready",), "ready"),
    e.BackedOff: (("running", "paused"), "retrying"),
    e.ModelCallDeferred: (("ready", "retrying"), "deferred"),
    e.Paused: (("ready", "running", "cancelled"), "paused"),
    e.TaskOpened: (ACTIVE, "waiting"),
    e.TaskClosed: (("waiting",), "ready"),
    e.Completed: (ACTIVE, "verified"),
    e.ErrorRaised: (ACTIVE, "failed"),
    e.StepCancelled: (ACTIVE, "cancelled"),
    e.Reopened: (("failed", "cancelled"), "ready"),
}
"""For each kind of event: the states that a step can be in before it, and the state that the step is in after it.

`Reopened` has one exception. A timed `wait` that was cancelled keeps its end time, so it takes the `Paused` row.
"""
