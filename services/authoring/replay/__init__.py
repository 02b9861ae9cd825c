"""`interlock replay`."""

from interlock.services.authoring.replay.decisions import Replay

__all__ = ["Replay"]
