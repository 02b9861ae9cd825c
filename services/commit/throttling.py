"""Which of an effect's requests count against which throttles.

A rate counts every request: a preview function's call, a send, a look-up and an undo. A concurrency counts only those
that change something. So a look-up never waits for the permit of the very attempt that it is to settle.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from interlock.contracts.errors import InterlockError
from interlock.contracts.ledger_entries import Started
from interlock.contracts.tools import Context
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Adapter, Arguments
from interlock.services.adapters.remote.adapter import RemoteAdapter
from interlock.services.adapters.throttling.claims import Claim
from interlock.services.adapters.throttling.throttles import Need, Throttles
from interlock.services.commit.moves import EffectRequest

Call = Callable[[], Awaitable[Json]]


class EffectPermits:
    """One delivery's claim on the throttles. Each `for_` method waits, and returns the call to make then."""

    def __init__(
        self, throttles: Throttles, claim: Claim, tool: Adapter, request: EffectRequest, workflow: str
    ) -> None:
        self._throttles, self._claim, self._tool = throttles, claim, tool
        self._request, self._workflow = request, workflow
        self._settles_s = tool.capability.settles_within_s or 0.0
        self._to_send: list[Need] = []

    def _needs(self, args: Arguments, *companions: tuple[str, Arguments]) -> list[Need]:
        calls = [(self._tool.capability.name, args), *companions]
        return self._throttles.needs(calls, self._request.command.mutation.principal, self._workflow)

    def expect_send(self) -> None:
        """Works out what the send needs. Raises `expression_error` if a `per` fails."""
        self._to_send = self._needs(self._request.args)

    def expect_undo(self, args: Arguments, receipt: Json, context: Context) -> None:
        """Does the same for an undo."""
        companions = []
        if isinstance(self._tool, RemoteAdapter) and self._tool.capability.can_undo:
            with suppress(InterlockError):  # The undo itself reports this, and sends nothing.
                companions.append(self._tool.undo_call(args, receipt, context))
        self._to_send = self._needs(args, *companions)

    async def for_preview(self, call: Call, then_sends: bool) -> Call:
        """If a send follows, its permits are awaited first, so that the preview does not grow old during that wait."""
        needs = [need for need in self._to_send if need.limit.counts_previews]
        await self._claim.acquire(self._to_send if then_sends else needs, self._request.timeout_s + self._settles_s)
        return lambda: self._claim.counted(needs, call, 0.0)

    async def for_look_up(self, call: Call, args: Arguments, context: Context) -> Call:
        companions = []
        if isinstance(self._tool, RemoteAdapter):
            with suppress(InterlockError):  # The look-up itself reports this.
                companions.append(self._tool.look_up_call(args, context))
        own = self._needs(args)
        needs = [need for need in self._needs(args, *companions) if need.limit.period_s or need not in own]
        await self._claim.acquire(needs, self._request.timeout_s, settles=True)
        over_at = self._throttles.journal.now() + self._request.timeout_s
        return lambda: self._claim.counted(needs, call, over_at)

    @property
    def may_send(self) -> bool:
        return self._claim.has(self._to_send)

    async def wait_to_send(self) -> None:
        await self._claim.acquire(self._to_send, self._request.timeout_s + self._settles_s)

    def send(self, call: Call, attempt: Started) -> Awaitable[Json]:
        return self._claim.counted(self._to_send, call, attempt.deadline + self._settles_s, mutates=True)
