"""The allowed forms of names. Names become parts of NATS subjects, so none may hold a wildcard or a space."""

import re

from interlock.contracts.errors import InterlockError

TOKEN = r"[A-Za-z0-9_-]{1,64}"
CAPABILITY = r"[A-Za-z][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*"
MAX_CAPABILITY_LENGTH = 128


def require_token(value: object, what: str) -> str:
    """Returns `value` if it is valid as a run id or a principal's name. Otherwise raises `invalid_request`."""
    if not isinstance(value, str) or not re.fullmatch(TOKEN, value):
        message = f"{what} must be 1 to 64 letters, digits, '_' or '-', not {value!r:.80}"
        raise InterlockError("invalid_request", message)
    return value


def is_capability(name: object) -> bool:
    return isinstance(name, str) and len(name) <= MAX_CAPABILITY_LENGTH and bool(re.fullmatch(CAPABILITY, name))
