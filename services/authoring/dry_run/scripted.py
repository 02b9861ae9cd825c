"""Tools and models that answer from a scenario. They have the real tools' schemas, and call nothing."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from decimal import Decimal
from math import inf
from typing import NamedTuple, TypeVar

from interlock.contracts import prompts
from interlock.contracts.capabilities import Capability
from interlock.contracts.cel import templates
from interlock.contracts.errors import InterlockError, path_text
from interlock.contracts.ir import IR
from interlock.contracts.json_schema import formats, schemas
from interlock.contracts.ledger_entries import Entry
from interlock.contracts.scenarios import Interruption, Reply, World
from interlock.contracts.step_ref import UNDO, StepRef
from interlock.contracts.tools import Context, NotApplied, ToolError, TransientError
from interlock.contracts.types import from_schema
from interlock.contracts.types.shapes import Shape
from interlock.contracts.values import Json
from interlock.journal.subjects import Address
from interlock.services.adapters.adapter import Arguments
from interlock.services.adapters.reads import ReadFailed
from interlock.services.authoring.dry_run.samples import Samples, receipt_for

T = TypeVar("T")


class Sent(NamedTuple):
    """An effect or an undo that a scripted tool was asked to apply."""

    step: str
    key: str
    args: Arguments


class PlannedSignal(NamedTuple):
    """A signal to send. Its `name` may be an address, such as `cancel/4711`."""

    name: str
    value: Json
    after_s: float | None = 0.0
    """How long a step waits for it. With None, it comes to a wait as it does to an interrupt: not before `at`."""
    at: float = -inf


async def _never_hold(step: str, is_sending: bool) -> None:
    """Lets every call be answered at once."""


class Script:
    """Hands out a scenario's replies in order, and records which were used and which effects were sent."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.sent: list[Sent] = []
        self.argument_schemas: dict[str, Json] = {}
        """The schema of the arguments of each step in `sent`."""
        self.unscripted: list[str] = []
        self.used: set[tuple[str, str]] = set()
        self.samples = Samples()
        self.hold: Callable[[str, bool], Awaitable[None]] = _never_hold
        """Is awaited before each reply, with the step's name and whether the call sends an effect."""
        self.horizon = inf
        """The time past which the clock moves only for a retry."""
        self.ledger: list[tuple[Address, Entry]] = []
        """The entries that the effect ledger holds when the run starts."""
        self._uses: Counter[tuple[str, str]] = Counter()

    def signals(self) -> list[PlannedSignal]:
        """Returns the signals to send. A wait for several gets the one that comes first here."""
        return [PlannedSignal(name, payload) for name, payloads in self.world.signals.items() for payload in payloads]

    def interrupt_time(self, entry: Interruption, now: float) -> float:
        """Returns when to send an interrupt's signal, given the time at which its step began to wait."""
        return now + (entry.after or 0)

    def is_unused(self, section: str, name: str) -> bool:
        """Whether an entry is the scenario's own, and the run has not used it."""
        return (section, name) not in self.used and not self.world.inherits(section, name)

    def next_entry(
        self, section: str, entries: Mapping[str, Sequence[T]], names: Sequence[str], take: bool = True
    ) -> T | None:
        """Returns the next entry for the first of `names` that is a key of `entries`. The last entry repeats for ever.

        If `take` is false, the entry is not used up.
        """
        if (name := next((name for name in names if name in entries), None)) is None:
            return None
        found = entries[name][min(self._uses[section, name], len(entries[name]) - 1)]
        self._uses[section, name] += take
        self.used.add((section, name))
        return found

    def reply(self, capability: str, context: Context, args: Json, take: bool = True) -> Reply:
        own = [f"{name}/{context.check}" if context.check else name for name in names_of(context.step)]
        by_capability = capability + UNDO * StepRef.parse(context.step).is_undo
        return self.next_entry("tools", self.world.tools, [*own, by_capability], take) or Reply()


def names_of(step: str) -> list[str]:
    """Returns the names by which a scenario may refer to a step: `loop[0].match.pay`, and then `match.pay`."""
    ref = StepRef.parse(step)
    return [step, ref.id + UNDO * ref.is_undo]


def _with_decimals_as_text(value: Json, shape: Shape) -> Json:
    """Writes each number that is given for a decimal as a Python tool's adapter would."""
    if isinstance(value, dict):
        return {name: _with_decimals_as_text(each, shape.fields.get(name, shape.other)) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_decimals_as_text(each, shape.other) for each in value]
    return str(Decimal(str(value))) if type(value) in (int, float) and formats.DECIMAL in shape.formats else value


class ScriptedTool:
    """A tool adapter that answers from a script."""

    has_preview = True

    def __init__(self, capability: Capability, script: Script) -> None:
        self.capability = capability
        self._script = script

    def complete(self, args: Arguments) -> Arguments:
        for path, reason in schemas.violations(self.capability.arguments, args):
            where = path_text(("args", *path))
            raise InterlockError("tool_error", f"{self.capability.name} cannot take {where}: {reason}", path=where)
        filled: Arguments = schemas.with_defaults(self.capability.arguments, args)
        completed: Arguments = _with_decimals_as_text(filled, from_schema.shape_of(self.capability.arguments))
        return completed

    def _reply(self, args: Arguments, context: Context, take: bool = True) -> Reply:
        return self._script.reply(self.capability.name, context, args, take)

    async def call(self, args: Arguments, context: Context) -> Json:
        await self._script.hold(context.step, self.capability.kind == "effect")
        reply = self._reply(args, context)
        if self.capability.kind == "effect":
            self._mutate(reply, args, context)
        elif reply.error:
            raise (TransientError if reply.error == "transient_tool_error" else ToolError)("the scenario says so")
        if "returns" in reply.model_fields_set:
            return templates.render(reply.returns, {"args": args})
        if self.capability.kind == "effect":
            return receipt_for(self.capability.result, args, self._script.samples, StepRef.parse(context.step).id)
        self._script.unscripted.append(f"{self.capability.name} (step {context.step})")
        raise ToolError("the scenario has no reply for it")

    def _mutate(self, reply: Reply, args: Arguments, context: Context) -> None:
        if reply.error == "effect_unknown":
            raise ConnectionError("the scenario says that the connection was lost")
        if reply.error:
            raise NotApplied("the scenario says so", retry=reply.error == "transient_tool_error")
        self._script.argument_schemas[context.step] = self.capability.arguments
        self._script.sent.append(Sent(context.step, context.idempotency_key, args))

    async def preview(self, args: Arguments, context: Context) -> Json:
        await self._script.hold(context.step, False)
        reply = self._reply(args, context, take=False)
        if reply.error == "effect_conflict":
            self._reply(args, context)
            raise ReadFailed("effect_conflict", "the scenario says that this key was applied with other arguments")
        if "preview" in reply.model_fields_set:
            return templates.render(reply.preview, {"args": args})
        if self.capability.preview == self.capability.arguments:
            return args
        return receipt_for(self.capability.preview, args, Samples(), "preview")

    async def reconcile(self, args: Arguments, context: Context) -> Json:
        raise ToolError("a dry run leaves an unknown effect to a person")

    async def undo(self, args: Arguments, receipt: Json, context: Context) -> Json:
        self._mutate(self._reply(args, context), args, context)
        return None


def prompt_text(prompt: prompts.Prompt) -> list[str]:
    """Returns a prompt's text, without the ids and limits that differ from one call to the next."""
    return [prompt.instructions, *(message.text for message in prompt.messages)]


class ScriptedModel:
    """A model adapter that answers from a script."""

    def __init__(self, capability: Capability, script: Script, ir: IR) -> None:
        self.capability = capability
        self._script, self._ir = script, ir

    async def prepare(self) -> None:
        """Does nothing, since a scripted model has nothing to connect to."""

    async def consult(self, prompt: prompts.Prompt, context: Context) -> prompts.Reply:
        await self._script.hold(context.step, False)
        reply, step = (
            self._script.reply(self.capability.name, context, prompt_text(prompt)),
            self._ir.step(context.step),
        )
        if reply.error:
            raise (TransientError if reply.error == "transient_tool_error" else ToolError)("the scenario says so")
        if reply.text is not None or reply.calls:
            calls = tuple(prompts.ToolCall(str(index), each.name, each.args) for index, each in enumerate(reply.calls))
            return prompts.Reply(reply.text or "", calls, "truncated" if reply.truncated else "complete")
        if "returns" not in reply.model_fields_set:
            name = f"{context.step}/{context.check}" if context.check else context.step
            self._script.unscripted.append(f"{name} (a model call)")
            raise ToolError("the scenario has no reply for it")
        said = reply.returns
        if context.check:
            said = said if isinstance(said, dict) else {"score": said}
        elif prompts.is_wrapped(step.schema, step.asks_confidence):
            said = {"value": said} | ({"confidence": reply.confidence} if step.asks_confidence else {})
        return prompts.Reply(said if isinstance(said, str) else json.dumps(said))
