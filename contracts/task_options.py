"""The options that keep a task moving. A policy rule, a spec's `approval` and an `ask` all take them."""

from typing import Annotated

from pydantic import Field

from interlock.contracts import ir
from interlock.contracts.validation import Model, PositiveSeconds


class Escalate(Model):
    """When a task that nobody has decided is opened to one more role."""

    after: PositiveSeconds
    role: Annotated[str, Field(min_length=1)]

    @property
    def lowered(self) -> ir.Escalate:
        return ir.Escalate(self.after, self.role)
