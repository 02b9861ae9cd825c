"""The pydantic model of an entry of `notify` in the settings, and the notice that an endpoint receives."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from msgspec import Struct
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from interlock.contracts.errors import InvalidValue, did_you_mean
from interlock.contracts.validation import Model
from interlock.contracts.values import digest

NoticeType = Literal[
    "task_opened", "task_reminded", "task_escalated", "run_succeeded", "run_failed", "run_cancelled", "run_set_aside"
]
NOTICE_TYPES: tuple[NoticeType, ...] = get_args(NoticeType)


def is_web_url(url: str) -> bool:
    """Whether this is an http or https URL in printable ASCII, with a host and no login."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = bool(re.fullmatch(r"[!-~]+", url)) and "@" not in parts.netloc and parts.port != 0
        return is_plain and parts.scheme in ("http", "https") and bool(parts.hostname)
    return False


# A URL or a key that is written in the wrong place may be a secret, so these messages never quote the value.
def _webhook(url: str) -> str:
    if not is_web_url(url):
        raise InvalidValue("the webhook is not a URL", "write https://HOST/PATH, with no spaces and no login")
    return url


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name) or name.startswith("whsec_"):
        hint = "put the value in a variable, and write only the variable's name here, such as HOOK_SECRET"
        raise InvalidValue("this is not the name of an environment variable", hint)
    return name


def _console_url(url: str) -> str:
    if not is_web_url(url) or "?" in url or "#" in url:
        raise InvalidValue("console_url is not a URL", "write the console's address, such as https://HOST")
    return url.rstrip("/")


def _types(written: object) -> object:
    names = [part.strip() for part in written.split(",")] if isinstance(written, str) else written
    for name in names if isinstance(names, list) else ():
        if isinstance(name, str) and name not in NOTICE_TYPES:
            hint = did_you_mean(name, NOTICE_TYPES) or f"choose from: {', '.join(NOTICE_TYPES)}"
            raise InvalidValue(f"there is no notice {name!r:.80}", hint)
    return names


ConsoleUrl = Annotated[str, AfterValidator(_console_url)]
_Variable = Annotated[str, AfterValidator(_variable)]


class Subscription(Model):
    """Which notices to send to one webhook, chat or mailbox."""

    on: Annotated[list[NoticeType], BeforeValidator(_types, NoticeType | list[NoticeType]), Field(min_length=1)]
    role: Annotated[str, AfterValidator(str.strip), Field(min_length=1)] | None = None
    """Keeps only the tasks that this role may decide, and the runs that it may see."""
    webhook: Annotated[str, AfterValidator(_webhook)] | None = None
    webhook_env: _Variable | None = None
    """The environment variable that holds the webhook's URL, in place of `webhook`."""
    secret_env: _Variable | None = None
    """The environment variable that holds the key which signs the webhook's requests."""
    apprise_env: _Variable | None = None
    """The environment variable that holds an Apprise URL, such as one for Slack, Teams or e-mail."""

    @property
    def endpoint(self) -> str:
        """The name of the destination, in logs, metrics and the journal. It holds no secret."""
        return self.apprise_env or self.webhook_env or f"webhook-{digest(str(self.webhook).encode())[-8:]}"

    @model_validator(mode="before")
    @classmethod
    def _with_on_restored(cls, entry: Any) -> Any:
        """A YAML 1.1 library reads a bare `on` as true, and writes it back as `true`."""
        if isinstance(entry, dict) and "on" not in entry:
            return {"on" if key is True or key == "true" else key: value for key, value in entry.items()}
        return entry

    @model_validator(mode="after")
    def _has_one_destination(self) -> Self:
        if sum(map(bool, (self.webhook, self.webhook_env, self.apprise_env))) != 1:
            raise InvalidValue("an entry of notify has one destination", "give it webhook, webhook_env or apprise_env")
        if self.apprise_env and self.secret_env:
            raise InvalidValue("only a webhook is signed", "remove secret_env")
        if not (self.apprise_env or self.secret_env):
            raise InvalidValue("the webhook has no signing key", "name the key's variable in secret_env")
        return self


def endpoints(subscriptions: Iterable[Subscription]) -> dict[str, list[Subscription]]:
    """Groups the entries by destination. A destination gets a notice once, however many of its entries ask for it."""
    grouped: dict[str, list[Subscription]] = {}
    for each in subscriptions:
        grouped.setdefault(each.endpoint, []).append(each)
    return grouped


def _one_key_each(subscriptions: list[Subscription]) -> list[Subscription]:
    if any(len({each.secret_env for each in group}) > 1 for group in endpoints(subscriptions).values()):
        raise InvalidValue("two entries of notify have one destination and two keys", "give them the same secret_env")
    return subscriptions


Subscriptions = Annotated[list[Subscription], AfterValidator(_one_key_each)]


class Notice(Struct, frozen=True, kw_only=True):
    """The body of a webhook. The fields from `task` on are null in a notice about a run."""

    id: str
    """The same on every try, and at every endpoint."""
    type: NoticeType
    timestamp: str
    """When the thing happened."""
    link: str
    run: str
    workflow: str | None
    submitter: str
    error: str | None = None
    """The code of the error that stopped the run."""
    task: str | None = None
    kind: str | None = None
    roles: tuple[str, ...] | None = None
    title: str | None = None
    message: str | None = None
    """Like `title`, it is null if the run has any secret."""
    expires_at: str | None = None
    open: bool | None = None
    """Whether the task was still open when this try was made."""
