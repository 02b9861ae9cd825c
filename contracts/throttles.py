"""The pydantic model of an entry of `throttle` in the settings."""

from pydantic import Field

from interlock.contracts.validation import Model


class Throttle(Model):
    """A limit on calls to the capabilities that match a pattern, across all workers."""

    capability: str
    rate: str | None = None
    concurrency: int | None = Field(default=None, ge=1)
    per: str | None = None
