"""The allowed forms of names. Names become parts of NATS subjects, so none may hold a wildcard or a space."""

import re

from interlock.contracts.errors import InterlockError

TOKEN = r"[A-Za-z0-9_-]{1,64}"
CAPABILITY = r"[A-Za-z][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*"
MAX_CAPABILITY_LENGTH = 128
# The console's own NATS login. No principal can have this name.
CONSOLE = "service.console"
PRINCIPAL_FORMS = "1 to 64 letters, digits, '_' or '-', or an e-mail address in ASCII"
# An address is also a file's name. Only ASCII is allowed, so that two people's names cannot look the same.
_PRINCIPAL = re.compile(TOKEN + r"|(?=.{,254}\Z)\w[\w.+'-]*@[\w-]+(\.[\w-]+)*", re.ASCII)


def require_token(value: object, what: str) -> str:
    """Returns `value` if it is valid as a run's id or a signal's name. Otherwise raises `invalid_request`."""
    if not isinstance(value, str) or not re.fullmatch(TOKEN, value):
        message = f"{what} must be 1 to 64 letters, digits, '_' or '-', not {value!r:.80}"
        raise InterlockError("invalid_request", message)
    return value


def is_address(principal: str) -> bool:
    return "@" in principal


def as_principal(text: object) -> str | None:
    """Returns the principal that `text` names, or None if it is no valid name.

    An e-mail address is put in lower case, so that one person is one principal however the address is written.
    """
    if not isinstance(text, str) or not _PRINCIPAL.fullmatch(text):
        return None
    return text.lower() if is_address(text) else text


def require_principal(text: object) -> str:
    """Returns the principal that `text` names. Raises `invalid_request` if it is no valid name."""
    if (principal := as_principal(text)) is None:
        raise InterlockError("invalid_request", f"a principal's name must be {PRINCIPAL_FORMS}, not {text!r:.80}")
    return principal


def principal_token(principal: str) -> str:
    """Encodes a principal as one token of a subject, or as a table's key. No name has a `~`, so no two collide."""
    return principal.replace(".", "~")


def principal_of_token(token: str) -> str:
    return token.replace("~", ".")


def is_capability(name: object) -> bool:
    return isinstance(name, str) and len(name) <= MAX_CAPABILITY_LENGTH and bool(re.fullmatch(CAPABILITY, name))
