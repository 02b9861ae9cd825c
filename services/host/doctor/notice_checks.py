"""`doctor`'s checks of `notify`. They send nothing, and print no URL or key."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from interlock.contracts import visibility
from interlock.contracts.errors import did_you_mean
from interlock.contracts.notices import Subscription
from interlock.contracts.settings import Settings
from interlock.contracts.views import Diagnosis
from interlock.services.gateway.notices.senders import NotSent, WebhookSender, sender_for

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def notice_diagnoses(settings: Settings) -> Iterator[Diagnosis]:
    for number, subscription in enumerate(settings.notify):
        entry = f"notify[{number}] ({subscription.endpoint})"
        concerns = [*_destination(subscription), *_role(subscription, settings)]
        for message, fix in concerns:
            yield Diagnosis("notices", "warning", f"{entry}: {message}", fix)
        if not concerns:
            yield Diagnosis("notices", "ok", f"{entry} sends {', '.join(subscription.on)}")
    if settings.notify and not settings.console_url:
        fix = "set console_url to the address at which people reach the console"
        yield Diagnosis("notices", "warning", "the links in notices may work only on this machine", fix)


def _destination(subscription: Subscription) -> Iterator[tuple[str, str]]:
    try:
        sender = sender_for(subscription)
        if not isinstance(sender, WebhookSender):
            sender.service  # noqa: B018 - loading the service checks its URL.
        elif (url := urlsplit(sender.url)).scheme == "http" and url.hostname not in _LOOPBACK:
            yield "its notices cross the network unencrypted", "use an https:// URL"
    except NotSent as failure:
        yield failure.reason, "correct this where the gateway runs; until then its notices wait"


def _role(subscription: Subscription, settings: Settings) -> Iterator[tuple[str, str]]:
    known = settings.known_roles | {visibility.OPERATOR}
    if (role := subscription.role) and role not in known:
        yield f"nobody has the role {role}", did_you_mean(role, known) or "correct it, or give it to a principal"
