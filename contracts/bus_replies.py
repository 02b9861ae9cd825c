"""The form of a reply on the bus, which is also that of an error under `--json`."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from interlock.contracts.errors import Diagnostic, Failure, InterlockError, Unavailable

T = TypeVar("T")

# On each part of a reply that is too large for one message: the size of the whole.
SIZE_HEADER = "Interlock-Size"


class _Verdict(Struct):
    ok: bool
    error: Failure | str | None = None
    diagnostics: tuple[Diagnostic, ...] = ()


def refusal(error: InterlockError) -> dict[str, Any]:
    return {"ok": False, "error": error.failure()} | ({"diagnostics": error.diagnostics} if error.diagnostics else {})


def read(data: bytes, answer: type[T]) -> T:
    """Raises the error that a refusal holds."""
    verdict = msgspec.json.decode(data, type=_Verdict)
    if not verdict.ok and isinstance(failure := verdict.error, Failure):
        if failure.code == "unavailable":
            raise Unavailable(failure.message)
        raise InterlockError(failure.code, failure.message, path=failure.path, diagnostics=verdict.diagnostics)
    return msgspec.json.decode(data, type=answer)
