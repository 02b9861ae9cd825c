"""The private verbs with which a console keeps sessions and people in the journal. Only `names.CONSOLE` may use them.

No request holds a session's cookie. A `key` is a digest of one, and what is `sealed` is encrypted by the console.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from interlock.contracts.verbs import Request, Verb

Key = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class AboutKey(Request, frozen=True):
    """A request that names one session, or one unsent form."""

    key: Key


class OpenSession(AboutKey, frozen=True):
    """A request to start a session."""

    principal: str
    lasts_s: Annotated[float, Meta(gt=0)]
    proof: str = ""
    """For a sign-in with a password, a digest of the password that is keyed by the cookie."""


class SignOn(OpenSession, frozen=True, kw_only=True):
    """A request to record what the provider says of a person, and to start their session."""

    subject: str
    groups: list[str]
    sealed_token: str


class KeepUnsent(AboutKey, frozen=True):
    """A request to keep a form that was posted after its session ended."""

    sealed: str


class Due(Struct, frozen=True):
    """A person about whom one console is to ask the provider."""

    principal: str
    subject: str
    sealed_token: str
    asked_at: float


class Rechecked(Request, frozen=True):
    """The provider's answer about a person. It is dropped if they have signed in or been revoked since `asked_at`."""

    principal: str
    asked_at: float
    sealed_token: str
    """The refresh token to use next. It is empty if the provider refused the last one."""
    groups: list[str] | None
    """None if the provider did not say."""


class Act(Request, frozen=True):
    """A public verb, sent for a person who has no NATS login."""

    principal: str
    verb: str
    body: dict[str, Any]


class Text(Struct, frozen=True):
    """A reply that is one string, which is empty if there is nothing to return."""

    text: str = ""


class LiveSession(Struct, frozen=True):
    """The reply to `read_session`. `principal` is empty if the session has ended."""

    principal: str = ""
    proof: str = ""
    roles: list[str] = []


class DueList(Struct, frozen=True):
    """The reply to `claim_due`."""

    due: list[Due]


SITE = Verb("site", Request, Text, "Returns the id that all consoles of this journal put in their cookies' names.")
OPEN_SESSION = Verb("open_session", OpenSession, Text, "Starts a session for a principal whose password was checked.")
SIGN_ON = Verb("sign_on", SignOn, Text, "Starts a session for a person whom the provider vouched for.")
READ_SESSION = Verb("read_session", AboutKey, LiveSession, "Returns a session, with its principal's current roles.")
CLOSE_SESSION = Verb("close_session", AboutKey, Text, "Ends a session.")
KEEP_UNSENT = Verb("keep_unsent", KeepUnsent, Text, "Keeps a form for half an hour.")
TAKE_UNSENT = Verb("take_unsent", AboutKey, Text, "Returns a kept form, and deletes it.")
CLAIM_DUE = Verb("claim_due", Request, DueList, "Returns people to ask the provider about, each to one console.")
RECHECKED = Verb("rechecked", Rechecked, Text, "Records the provider's answer about a person.")
ACT = Verb("act", Act, Struct, "Serves a public verb for a person from the provider.")
