"""The HTTP status of each refusal."""

from typing import NamedTuple


class Status(NamedTuple):
    """What a status means, and the error codes that get it."""

    meaning: str
    codes: tuple[str, ...] = ()


# A code that is not listed says what is wrong with a spec or a value, and gets 422.
STATUSES = {
    400: Status("The body is not this verb's.", ("invalid_request",)),
    401: Status("The token is missing, unknown, expired or revoked."),
    403: Status("The token's principal may not do this.", ("forbidden", "policy_denied")),
    404: Status("There is no such verb, run, task or workflow.", ("not_found",)),
    408: Status("The body took too long to arrive."),
    409: Status("The run or task is not as the request assumes.", ("conflict", "hash_mismatch", "effect_conflict")),
    413: Status("The request, or what it asks for, is too large.", ("too_large",)),
    422: Status("A spec or a value is wrong, or an audit failed."),
    429: Status("There are too many requests. Send this again after `Retry-After`.", ("overloaded",)),
    500: Status("Interlock failed.", ("internal_error", "damaged_journal", "malformed_record")),
    503: Status(
        "The journal or the gateway cannot be used just now. The request may have been stored.",
        ("unavailable", "invalid_settings", "newer_format"),
    ),
}


def status_of(code: str) -> int:
    return next((number for number, status in STATUSES.items() if code in status.codes), 422)
