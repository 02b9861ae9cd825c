"""The pydantic model of an entry of `schedules` in the settings."""

from interlock.contracts.validation import Model


class Schedule(Model):
    """When to start runs of a named workflow."""

    workflow: str
    cron: str
