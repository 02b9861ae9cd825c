"""The execute stage, which checks policy against the real arguments and then makes one read or one model call."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts import policy
from interlock.contracts.cel import ir_version
from interlock.contracts.errors import Failure, InterlockError, Unavailable
from interlock.contracts.program import Program
from interlock.contracts.prompts import Reply
from interlock.contracts.settings import Settings
from interlock.contracts.tools import Context
from interlock.contracts.values import Json, require_storable
from interlock.contracts.views import Usage
from interlock.journal import people
from interlock.journal.ownership import Ownership
from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, OpenedRecord
from interlock.services.adapters.adapter import Adapter, Arguments
from interlock.services.adapters.defaults import complete
from interlock.services.adapters.lifespans import Lifespans
from interlock.services.adapters.models.adapter import ModelAdapter
from interlock.services.adapters.reads import ReadFailed, read
from interlock.services.adapters.throttling.claims import Claim
from interlock.services.adapters.throttling.throttles import Throttles

_MODEL_TIMEOUT_S = 120.0

# Makes a call, once any throttles allow it, under a timeout in seconds.
_Caller = Callable[[Callable[[], Awaitable[Json]], float], Awaitable[Json]]


class Execute:
    """The stage that answers `Invoke` and `CallModel` commands."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        tools: Mapping[str, Adapter],
        models: Mapping[str, ModelAdapter],
        lifespans: Lifespans,
        throttles: Throttles,
    ) -> None:
        self._lifespans = lifespans
        self._throttles = throttles
        self._journal, self._settings = journal, settings
        capabilities = {name: tool.capability for name, tool in tools.items()}
        self._permission = policy.permissions(settings, capabilities.get, mutates=False)
        self._tools = tools
        self._models = models
        self._ownership = Ownership(journal, settings)

    async def __call__(self, message: OpenedRecord, timer: bool, claim: Claim | None = None) -> Outcome:
        """Handles a command. A command under throttles comes with its `claim`."""
        command = message.event
        assert isinstance(command, (e.Invoke, e.CallModel))
        # A redelivered read is simply made again. A model call costs money, so look for its answer first.
        if isinstance(command, e.CallModel) and await self._journal.answered(message):
            return Outcome()
        program = await self._journal.program(message.envelope.ir)
        return Outcome(await self.answer(message.envelope.run, program, command, claim))

    async def answer(
        self, run: str, program: Program, command: e.Invoke | e.CallModel, claim: Claim | None = None
    ) -> list[e.Event]:
        """Makes the read or the model call, if policy allows it, and returns the events that report on it."""
        ir, prepared = program.ir, program.step(command.step)
        step = prepared.definition
        standing = await self._ownership.of(run, ir.workflow)
        try:
            tool = self._tools.get(command.capability)
            with ir_version.evaluating_as(ir.version):
                args, invalid = complete(tool, command.args)
            is_own_call = command.assessor is None and isinstance(step, i.Call)
            known = prepared.facts if is_own_call else policy.facts(ir.workflow, _use(step, command))
            facts = {**known, **standing.facts, "args": args, "preview": args}
            settings = await people.current(self._journal, self._settings, command.principal)
            ruling = self._permission(settings, command.principal, command.capability).rule_on(facts)
            if denial := standing.denial or ruling.denial:
                raise InterlockError("policy_denied", denial)
            if invalid:
                raise invalid
            caller = partial(self._call, claim, command, args, ir.workflow)
            if isinstance(command, e.Invoke):
                return [await self._read(run, command, step, args, caller)]
            return await self._call_model(run, command, step, caller)
        except Unavailable:
            raise
        except InterlockError as error:
            failure = Failure(error.code, error.message, "execute", command.step, error.path or step.path)
            retry_after_s = error.retry_after_s if isinstance(error, ReadFailed) else None
            failed = e.Failed(command.step, command.turn, failure, retry_after_s)
            if isinstance(command, e.Invoke):
                return [failed]
            # The cost of an unanswered model call is not known, so it counts as the most that it could have been.
            usage = command.reserved if isinstance(error, ReadFailed) and error.unanswered else Usage()
            return [e.UsageRecorded(command.step, command.turn, usage), failed]

    async def _call(
        self,
        claim: Claim | None,
        command: e.Query,
        args: Arguments,
        workflow: str,
        call: Callable[[], Awaitable[Json]],
        timeout_s: float,
    ) -> Json:
        if claim is None:
            return await read(command.capability, call(), timeout_s)
        needs = self._throttles.needs([(command.capability, args)], command.principal, workflow)
        await claim.acquire(needs, timeout_s)
        return await read(command.capability, claim.counted(needs, call, self._journal.now() + timeout_s), timeout_s)

    def _context(self, run: str, command: e.Query, step: i.Step, timeout_s: float) -> Context:
        return Context(
            run=run,
            step=command.step,
            principal=command.principal,
            attempt=command.attempt,
            deadline=self._journal.now() + timeout_s,
            check=None if command.assessor is None else step.assessors[command.assessor].name,
            feedback=command.feedback if isinstance(command, e.Invoke) else (),
            written=command.args,
        )

    async def _read(self, run: str, command: e.Invoke, step: i.Step, args: Arguments, caller: _Caller) -> e.Report:
        tool = self._tools[command.capability]
        timeout_s = step.tool_timeout_s
        await self._lifespans.enter(command.capability, timeout_s)
        value = await caller(lambda: tool.call(args, self._context(run, command, step, timeout_s)), timeout_s)
        require_storable(value, "tool_error", "result")
        if command.tool is not None:
            return e.ToolObserved(command.step, command.turn, value)
        return e.Produced(command.step, command.turn, value, command.reads, command.assessor)

    async def _call_model(self, run: str, command: e.CallModel, step: i.Step, caller: _Caller) -> list[e.Event]:
        model, timeout_s = self._models[command.capability], step.timeout_s or _MODEL_TIMEOUT_S
        await model.prepare()
        context = partial(self._context, run, command, step, timeout_s)
        prompt = replace(command.prompt, files=command.files)
        reply: Reply = await caller(lambda: model.consult(prompt, context()), timeout_s)
        usage = Usage(reply.input_tokens + reply.output_tokens, reply.usd, reply.input_tokens)
        said = (reply.text, reply.calls, reply.finish)
        replied = e.Replied(command.step, command.turn, *said, command.reads, command.assessor, reply.reasoning)
        return [e.UsageRecorded(command.step, command.turn, usage), replied]


def _use(step: i.Step, command: e.Query) -> i.Use:
    """Returns the place in the IR that the command comes from: an agent's tool, an assessor, or the step itself."""
    if isinstance(command, e.Invoke) and command.tool is not None:
        assert isinstance(step, i.Agent)
        return step.tools[command.tool].use
    user = step if command.assessor is None else step.assessors[command.assessor]
    assert isinstance(user, i.Call | i.Evaluator | i.Agent | i.Judge)
    return user.oracle.use if isinstance(user, i.Agent | i.Judge) else user.use
