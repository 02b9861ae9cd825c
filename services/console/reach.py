"""The client, with the things that only the console asks of it."""

from interlock.contracts.views import RunSummary
from interlock.services.client import Client
from interlock.services.gateway.access import Caller
from interlock.services.gateway.details import Details


class ConsoleClient(Client):
    async def host_stages(self) -> None:
        """On NATS, the services do."""
        await (await self._transport()).host()

    async def summary_of(self, run: str) -> RunSummary:
        """Unlike `show`, this holds none of the run's values, and so is not journaled."""
        return await self._ask("status", RunSummary, run=run)

    async def details_of(self, run: str) -> Details:
        return await self._ask("details", Details, run=run)

    @property
    def caller(self) -> Caller:
        assert self.principal is not None
        return Caller(self.principal, frozenset(self.project.settings.roles_of(self.principal)))
