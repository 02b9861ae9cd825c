"""The JSON form of a reply on the bus and over HTTP. The command line prints errors so under `--json`."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from interlock.contracts.errors import Diagnostic, Failure, InterlockError, Unavailable
from interlock.contracts.views import AuditReport

T = TypeVar("T")

# A reply that is too large for one message is sent in parts. Each part has this header, which gives the size of the
# whole reply.
SIZE_HEADER = "Interlock-Size"


class _Outcome(Struct):
    """The fields that say whether a reply is a refusal.

    `error` may be a string, because a `RunSummary` is also a reply and its `error` is only a code.
    """

    ok: bool
    error: Failure | str | None = None
    diagnostics: tuple[Diagnostic, ...] = ()


def refusal(error: InterlockError) -> dict[str, Any]:
    """Returns the reply that reports an error."""
    return {"ok": False, "error": error.failure()} | ({"diagnostics": error.diagnostics} if error.diagnostics else {})


def accepted(result: Struct) -> dict[str, Any]:
    """Returns the reply that reports a verb's result. A failed audit is also a refusal."""
    fields = msgspec.structs.asdict(result)
    if isinstance(result, AuditReport) and not result.ok:
        return refusal(InterlockError("audit_failed", result.problems[0])) | fields
    return {"ok": True, **fields}


def request_in(data: bytes) -> object:
    """Decodes a request's body. An empty one is an empty object."""
    try:
        return msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except (ValueError, RecursionError) as error:
        raise InterlockError("invalid_request", f"the request is not JSON: {error}") from None


def read(data: bytes, answer: type[T]) -> T:
    """Decodes a reply as the type `answer`. If the reply is a refusal, raises its error instead."""
    outcome = msgspec.json.decode(data, type=_Outcome)
    if not outcome.ok and isinstance(failure := outcome.error, Failure):
        if failure.code == "unavailable":
            raise Unavailable(failure.message)
        raise InterlockError(failure.code, failure.message, path=failure.path, diagnostics=outcome.diagnostics)
    return msgspec.json.decode(data, type=answer)
