"""`interlock replay`: checks a recorded run against the planner, or against a revised spec."""

from interlock.services.authoring.replay.decisions import Replay

__all__ = ["Replay"]
