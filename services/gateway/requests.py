"""The body of each request. Fields use the command line's words."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct

from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json
from interlock.contracts.views import RunStatus

Limit = Annotated[int, Meta(ge=1, le=100_000)]
SpecBody = str | dict[str, Any]


class Body(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    redact: bool = False
    """Hides a run's secrets in the answer, unless the caller is one of those who see them."""


class Submit(Body, frozen=True):
    id: str | None = None
    spec: SpecBody | None = None
    workflow: str | None = None
    inputs: dict[str, Any] | None = None


class AboutSpec(Body, frozen=True):
    spec: SpecBody


class AboutRun(Body, frozen=True):
    run: str


class ListRuns(Body, frozen=True):
    status: RunStatus | None = None
    workflow: str | None = None
    limit: Limit = 50
    before: str | None = None


class ListTasks(Body, frozen=True):
    run: str | None = None
    limit: Limit = 100


class Export(AboutRun, frozen=True):
    sealed: bool = False
    """Leaves the run's data key out."""


class Cancel(AboutRun, frozen=True):
    rollback: bool = False
    overrule_reuse: bool = False
    """Rolls back even the effects whose receipts other runs have reused. For operators."""


class Signal(AboutRun, frozen=True):
    name: str
    value: Json = None
    id: str | None = None
    """Makes it safe to send again."""


class Audit(AboutRun, frozen=True):
    key: str | None = None


class AboutTask(Body, frozen=True):
    task: str


class Approve(AboutTask, frozen=True):
    hash: str | None = None


class Reject(AboutTask, frozen=True):
    reason: str | None = None
    hash: str | None = None


class Answer(AboutTask, frozen=True):
    value: Json


class Resolve(AboutTask, frozen=True):
    receipt: Json = UNSET
    not_applied: bool = False


B = TypeVar("B", bound=Body)


def read(body: object, kind: type[B]) -> B:
    try:
        return msgspec.convert(body, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        fields = ", ".join(kind.__struct_fields__)
        raise InterlockError("invalid_request", f"{error!s:.300}; this request takes {fields}") from None
