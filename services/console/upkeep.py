"""What the console does in the background: it asks the provider about people, and makes new principals' passwords."""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from interlock.contracts import console_verbs, verbs
from interlock.contracts.errors import InterlockError
from interlock.services.client.transport import Transport
from interlock.services.console.auth import Auth
from interlock.services.console.sessions import ask

if TYPE_CHECKING:
    from interlock.services.console.provider import Provider

log = logging.getLogger("interlock")

_LONGEST_PAUSE_S = 10


async def recheck_due(transport: Transport, provider: "Provider") -> None:
    """Asks the provider about everyone whose turn has come, and whom no other console has taken."""

    async def recheck(due: console_verbs.Due) -> None:
        await ask(transport, console_verbs.RECHECKED, await provider.recheck(due))

    while due := (await ask(transport, console_verbs.CLAIM_DUE, verbs.Request())).due:
        await asyncio.gather(*map(recheck, due))


async def keep_rechecking(transport: Transport, provider: "Provider") -> None:
    while True:
        try:
            await recheck_due(transport, provider)
        except Exception as error:
            reason = error.message if isinstance(error, InterlockError) else type(error).__name__
            log.warning("people's roles could not be checked again", extra={"reason": reason})
        await asyncio.sleep(min(provider.settings.recheck / 4, _LONGEST_PAUSE_S))


async def keep_providing_passwords(auth: Auth) -> None:
    provided = auth.principals
    while True:
        await asyncio.sleep(1)
        if (listed := auth.principals) != provided:
            provided = listed
            with suppress(InterlockError):
                auth.provide_passwords()
