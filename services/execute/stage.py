"""The execute stage: check policy with the real arguments, and call one read."""

from collections.abc import Mapping

from interlock.contracts import policy
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.events import Failed, Invoke, Produced
from interlock.contracts.ir import Call, Evaluator, Step, Use
from interlock.contracts.settings import Settings
from interlock.contracts.tools import Context
from interlock.contracts.values import admit
from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, Message
from interlock.services.adapters.adapter import Adapter
from interlock.services.adapters.reading import ReadFailed, read


class Execute:
    def __init__(self, journal: Journal, settings: Settings, tools: Mapping[str, Adapter]) -> None:
        self._journal = journal
        self._settings = settings
        self._tools = tools

    async def __call__(self, message: Message, timer: bool) -> Outcome:
        command = message.event
        assert isinstance(command, Invoke)
        ir = await self._journal.ir(message.envelope.ir)
        step, tool = ir.step(command.step), self._tools[command.capability]
        facts = policy.facts(ir.workflow, _use(step, command)) | {"args": command.args, "preview": command.args}
        context = Context(
            run=message.envelope.run,
            step=command.step,
            principal=command.principal,
            attempt=command.attempt,
            deadline=self._journal.now() + step.tool_timeout_s,
        )
        try:
            ruling = policy.rule_on(self._settings, command.principal, command.capability, facts, mutates=False)
            if ruling.denial:
                raise InterlockError("policy_denied", ruling.denial)
            tool.validate(command.args)
            value = await read(command.capability, tool.call(command.args, context), step.tool_timeout_s)
            admit(value, "tool_error", "result")
        except InterlockError as error:
            failure = Failure(error.code, error.message, "execute", command.step, error.path or step.path)
            retry_after_s = error.retry_after_s if isinstance(error, ReadFailed) else None
            return Outcome([Failed(command.step, command.turn, failure, retry_after_s)])
        return Outcome([Produced(command.step, command.turn, value, command.reads, command.assessor)])


def _use(step: Step, command: Invoke) -> Use:
    user = step if command.assessor is None else step.assessors[command.assessor]
    assert isinstance(user, Call | Evaluator)
    return user.use
