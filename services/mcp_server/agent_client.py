"""`AgentClient`, which does for an outside agent the two things that it may: make a call, and ask how one went."""

import asyncio
import logging
import math

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError, Unavailable, did_you_mean
from interlock.contracts.tokens import hash_of
from interlock.contracts.values import Json
from interlock.contracts.views import Offer, Run
from interlock.services.client.connection import Connection
from interlock.services.client.transport import Transport
from interlock.services.mcp_server import results, tools
from interlock.services.mcp_server.results import Result
from interlock.services.project import Project

log = logging.getLogger("interlock")

# A list that is this fresh is used to look up a tool's name. The gateway checks each call in any case.
_OFFERS_TTL_S = 5.0
_DECISION_POLL_S = 0.5


class AgentClient(Connection):
    """Acts as one principal. It waits up to `wait_s` for a run, since an MCP client gives up on a slow call."""

    def __init__(self, project: Project, principal: str, wait_s: float, transport: Transport | None = None) -> None:
        super().__init__(project, principal=principal, transport=transport)
        self._wait_s = wait_s
        self._offers: dict[str, Offer] = {}
        self._listed_at = -math.inf
        self._warned: set[str] = set()

    async def start(self) -> None:
        """On an embedded journal, starts the stages. So a run moves as soon as a person decides it elsewhere."""
        await (await self._transport()).host()

    async def has_token(self, token: str) -> bool:
        """Whether this is a valid API token of the agent's own principal. It is not if the gateway cannot say."""
        if (hashed := hash_of(token)) is None:
            return False
        try:
            return (await self._ask(verbs.VERIFY_TOKEN, verbs.VerifyToken(hashed))).name == self.principal
        except InterlockError:
            return False

    async def offers(self) -> dict[str, Offer]:
        """Returns what the principal could call now, by tool name. Each of the gateway's warnings is logged once."""
        reply = await self._ask(verbs.OFFERS, verbs.Request())
        nothing = [] if reply.offers else [f"policy allows {self.principal} no tool and no workflow"]
        for warning in (*reply.warnings, *nothing):
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        self._offers, self._listed_at = tools.by_tool_name(reply.offers), asyncio.get_running_loop().time()
        return self._offers

    async def call(self, tool: str, arguments: dict[str, Json]) -> Result:
        """Answers a tool call. A refusal is a result too, so that the agent's model can read it."""
        try:
            if tool == tools.STATUS.name:
                return await self._status(arguments)
            offer = await self._offer(tool)
            # An agent that gives up must not stop its request half way through being stored.
            called = await asyncio.shield(self._ask(verbs.CALL, tools.call_of(offer, arguments)))
            return results.of_run(await self._outcome(called.run), called, offer.only_reads)
        except InterlockError as error:
            return results.of_refusal(error)

    async def _offer(self, tool: str) -> Offer:
        is_fresh = asyncio.get_running_loop().time() - self._listed_at < _OFFERS_TTL_S
        offers = self._offers if is_fresh and tool in self._offers else await self.offers()
        if tool not in offers:
            hint = did_you_mean(tool, offers) or "list the tools again"
            raise InterlockError("not_found", f"{self.principal} has no tool {tool!r:.80}; {hint}")
        return offers[tool]

    async def _outcome(self, run: str) -> Run:
        try:
            return await self._follow(run, patience_s=self._wait_s)
        except Unavailable as error:
            raise Unavailable(f"the run {run} is stored, but cannot be read just now: {error.message}") from None

    async def _status(self, arguments: dict[str, Json]) -> Result:
        run, waits = arguments.get("run"), arguments.get("wait")
        if not isinstance(run, str) or not isinstance(waits, bool | None) or arguments.keys() - {"run", "wait"}:
            raise InterlockError("invalid_input", f"{tools.STATUS.name} takes `run` as text, and `wait` as a boolean")
        # The principal's roles may let it see other runs, but the agent is shown only its own.
        summary = await self._ask(verbs.STATUS, verbs.AboutRun(run))
        if summary.principal != self.principal:
            raise InterlockError("forbidden", f"{self.principal} did not start the run {run}")
        clock = asyncio.get_running_loop().time
        until = clock() + self._wait_s
        while waits and summary.status == "waiting" and clock() < until:
            await asyncio.sleep(_DECISION_POLL_S)
            summary = await self._ask(verbs.STATUS, verbs.AboutRun(run))
        return results.of_run(await self._follow(run, patience_s=until - clock()))
