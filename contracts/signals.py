"""A signal's *address*: its name and, if it has one, what it is about, as in `cancel/4711`.

A wait or an interrupt takes only signals with the same address, so the items of a `for_each` can each get their own.
"""

from collections.abc import Sequence

from interlock.contracts.errors import ErrorCode, InterlockError

MAX_ABOUT_LENGTH = 256


def address(name: str, about: str | None) -> str:
    return name if about is None else f"{name}/{about}"


def name_of(address: str) -> str:
    return address.partition("/")[0]


def about_of(address: str) -> str | None:
    return address.partition("/")[2] or None


def words(addresses: Sequence[str]) -> str:
    """Describes the signals of one wait, such as `the signal confirmed or cancel about 4711`."""
    about = about_of(addresses[0])
    return f"the signal {' or '.join(map(name_of, addresses))}" + (f" about {about}" if about else "")


def checked_about(text: str, code: ErrorCode) -> str:
    """Returns what a signal is about, without the spaces around it."""
    if not (0 < len(about := text.strip()) <= MAX_ABOUT_LENGTH and about.isprintable()):
        raise InterlockError(code, f"`about` is 1 to {MAX_ABOUT_LENGTH} printable characters, and this is {text!r:.80}")
    return about
