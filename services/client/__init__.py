"""The async, typed Python client. It has the command line's verbs, and works on SQLite and on NATS."""

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import (
    AuditReport,
    CheckReport,
    ListedRun,
    Publication,
    Run,
    RunSummary,
    ScheduleView,
    Task,
)
from interlock.services.client.client import Client

__all__ = [
    "AuditReport",
    "CheckReport",
    "Client",
    "InterlockError",
    "ListedRun",
    "Publication",
    "Run",
    "RunSummary",
    "ScheduleView",
    "Task",
]
