"""Removes a run's secrets, and the values derived from them, from its views. It does no I/O."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts import signals
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import Failure
from interlock.contracts.prompts import Message
from interlock.contracts.step_ref import StepRef, id_within, parents_in
from interlock.contracts.values import Json
from interlock.contracts.views import EffectView, Exchange, Run, Task
from interlock.journal.run.state import RunState
from interlock.services.check import secret_paths as paths
from interlock.services.check.secret_flow import OUTPUT, SecretFlow, name_in, written_by
from interlock.services.check.secret_paths import Parts, Place
from interlock.services.gateway.redaction.copies import Copies

REDACTED = "[redacted]"


def inputs_of(state: RunState) -> dict[str, Json]:
    """Returns a run's inputs as the check stage accepted them, or as submitted if that stage has not accepted them."""
    return getattr(state.inbox.checked, "inputs", state.inbox.submitted.inputs if state.inbox.submitted else {})


class Redaction:
    """Replaces one run's secret values with `marker`.

    Without an IR the secrets are unknown, so every value is hidden.
    """

    def __init__(self, state: RunState, ir: i.IR | None, catalog: Catalog, marker: str = REDACTED) -> None:
        self._ir, self._marker = ir, marker
        self._flow = SecretFlow(ir, catalog) if ir else None
        self._paths: dict[str, set[Parts]] = defaultdict(set)
        self._copies = Copies(())
        self._inherited_labels = state.revisions[-1].inherited_labels if state.revisions else ()
        self._ends = [name for name in state.steps if ir and written_by(ir.step(name)) == OUTPUT]
        self._secret_waits = tuple(f"({name})" for name in state.paused if self._reaches(name))
        self.has_secrets = self._flow.has_secrets if self._flow else not state.inbox.erased
        if ir and self._flow and self._flow.secret_paths:
            self._find_secrets(state, ir, self._flow)

    def _find_secrets(self, state: RunState, ir: i.IR, flow: SecretFlow) -> None:
        held: dict[str, list[Json]] = defaultdict(list)
        for name, value in _all_values(state, ir):
            held[name].append(value)
        secret_paths = [(None, (name, parts)) for name, found in flow.secret_paths.items() for parts in found]
        for name, parts in flow.sources([*secret_paths, *_repeated_arguments(state, ir, flow, held)]):
            self._paths[name].add(parts)
        self._copies = Copies(text for name, found in self._paths.items() for text in _texts(held[name], found))

    def _reaches(self, step: str) -> bool:
        return self._flow is None or StepRef.parse(step).id in self._flow.readers

    def _reads_secret(self, template: str, step: i.Step | None = None) -> bool:
        read = ((name_in(step, name) if step else name, parts) for name, parts in paths.read_by(template))
        return any(
            self._flow is None
            or self._flow.any_secret([name])
            or any(paths.overlap(parts, secret) for secret in self._paths.get(name, ()))
            for name, parts in read
        )

    def _without_copies(self, value: Json, within_words: bool = False) -> Json:
        if not self._copies or value == self._marker:
            return value
        if isinstance(value, list):
            return [self._without_copies(item, within_words) for item in value]
        if isinstance(value, dict):
            if any(map(self._copies.found_in, value)):
                return self._marker
            return {key: self._without_copies(item, within_words) for key, item in value.items()}
        is_copy = any(self._copies.found_in(text, within_words=within_words) for _, text in paths.leaves(value))
        return self._marker if is_copy else value

    def artifact(self, name: str, value: Json) -> Json:
        """Redacts the value of an artifact, an input or the output."""
        if self._flow is None or name in self._flow.fully_secret:
            return self._marker
        for parts in self._paths.get(name, ()):
            value = paths.masked(value, parts, self._marker)
        # A tool that was given a secret may have joined it to other text.
        return self._without_copies(value, within_words=name in self._flow.secret_paths)

    def prose(self, text: str) -> str:
        """Hides the whole of a message, a reason or a prompt, since free text can quote any value of the run."""
        return self._marker if self.has_secrets and text else text

    def expression(self, source: str, step: i.Step, value: Json) -> Json:
        """Redacts the value of one of a step's expressions."""
        return self._marker if self._reads_secret(f"${{{source}}}", step) else self._without_copies(value)

    def tool_failure(self, failure: Failure, step: str, sent: Json) -> Failure:
        """Redacts a tool's refusal, for someone who has been shown the values `sent`, and so can learn no more of them.

        If those may be secret, each is cut out of the message. A message that quotes another secret is hidden.
        """
        message = failure.message
        if self._reaches(step) or self._copies:
            texts = sorted({text for _, text in paths.leaves(sent)}, key=len, reverse=True)
            quoted = (re.escape(text) if len(text) > 3 else rf"(?<!\w){re.escape(text)}(?!\w)" for text in texts)
            message = re.sub("|".join(quoted), REDACTED, message, flags=re.IGNORECASE) if texts else message
        return replace(failure, message=self._without_copies(message), path=None)

    def run(self, view: Run) -> Run:
        if not self.has_secrets:
            return view
        output = self._marker if any(map(self._reaches, self._ends)) else self.artifact(OUTPUT, view.output)
        return replace(
            view,
            output=None if view.output is None else output,
            error=self._failure(view.error),
            tasks=tuple(map(self.task, view.tasks)),
            effects=tuple(map(self._effect, view.effects)),
            steps=tuple(replace(each, error=self._failure(each.error)) if each.error else each for each in view.steps),
            kept_signals=tuple(map(signals.name_of, view.kept_signals)),
            waiting_for=tuple(self._marker if each.endswith(self._secret_waits) else each for each in view.waiting_for),
            labels={name: self._label(name, value) for name, value in view.labels.items()},
        )

    def _label(self, name: str, value: Json) -> Json:
        if self._ir is None or self._flow is None or name in self._inherited_labels:
            return self._marker
        source = self._ir.telemetry.trace.get(name)
        is_secret = bool(source and self._reads_secret(source if "${" in source else f"${{{source}}}"))
        is_secret |= any(label == name for _, label, _ in self._flow.secret_labels())
        return self._marker if is_secret else self._without_copies(value)

    def _effect(self, effect: EffectView) -> EffectView:
        key = receipt = self._marker
        if self._ir and not self._reaches(effect.step) and isinstance(step := self._ir.step(effect.step), i.Effect):
            is_secret = self._reads_secret(step.key, step)
            key = self._marker if is_secret else self._without_copies(effect.key, within_words=True)
            receipt = self.artifact(written_by(step), effect.receipt)
        return replace(effect, key=key, receipt=None if effect.receipt is None else receipt)

    def task(self, task: Task) -> Task:
        """Redacts a task.

        The task's hash is removed too. With the hash, a caller could confirm a guess at the hidden values, or approve
        values that they have not seen.
        """
        if not self.has_secrets:
            return task
        values = ("key", "args", "preview", "show", "candidate", "title")
        return replace(
            task,
            **{name: self._marker for name in values if getattr(task, name) is not None},
            message=self._marker,
            hash=None,
            error=self._failure(task.error),
            history=tuple(map(self._failure, task.history)),
            conversation=(),
            truncated=True,
        )

    def exchange(self, call: Exchange) -> Exchange:
        if not self.has_secrets:
            return call
        prompt = replace(
            call.prompt, instructions=self._marker, messages=tuple(map(self._message, call.prompt.messages))
        )
        return replace(
            call, prompt=prompt, reply=call.reply and self._message(call.reply), error=self._failure(call.error)
        )

    def _message(self, message: Message) -> Message:
        calls = tuple(replace(call, args=self._marker) for call in message.calls)
        return Message(message.role, self.prose(message.text), calls)

    def _failure(self, failure: Failure | None) -> Failure | None:
        """Redacts a failure. Its path is dropped, since a path can name a key of a secret mapping."""
        return failure and replace(failure, message=self.prose(failure.message), path=None)


def _texts(values: list[Json], secret: set[Parts]) -> set[str]:
    found = (each for value in values for parts in secret for each in paths.values_at(value, parts))
    return {text for each in found for _, text in paths.leaves(each)}


def _all_values(state: RunState, ir: i.IR) -> Iterator[tuple[str, Json]]:
    """Yields (name, value) for every value that an input or artifact has held, or that was proposed for it.

    This covers every loop iteration and fan-out item. An effect's preview counts as a value too, because the effect may
    not have a receipt yet.
    """
    yield from inputs_of(state).items()
    for thread in state.threads.values():
        yield from ((id_within(parents_in(thread.name), name), value) for name, value in thread.artifacts.items())
    for (step, _), result in state.inbox.results.items():
        if step in state.steps:
            name = written_by(ir.step(step))
            match result:
                case e.Verified(value=value) | e.ReceiptVerified(value=value) | e.Failed(candidate=value):
                    yield name, value
                case e.PreviewVerified(preview=dict() as preview):
                    yield name, preview


def _repeated_arguments(
    state: RunState, ir: i.IR, flow: SecretFlow, held: dict[str, list[Json]]
) -> Iterator[tuple[i.Step, Place]]:
    """Yields the sources of each effect argument whose value appears at a secret path of the effect's receipt.

    A receipt may repeat an argument under another name. So every argument is treated as secret until the effect has a
    receipt, unless each secret path starts with the name of an argument.
    """
    for effect in (step for step in ir.steps.values() if isinstance(step, i.Effect)):
        if not (secret := flow.secret_paths.get(written_by(effect))):
            continue
        texts = _texts(held[written_by(effect)], secret)
        sent = [step for name, step in state.steps.items() if StepRef.parse(name).id == effect.id and step.mutation]
        arguments = {
            parts
            for step in sent
            if step.mutation
            for parts, text in paths.leaves(step.mutation.full_args)
            if text in texts
        }
        is_named = all(parts and parts[0] in effect.use.args for parts in secret)
        if not (is_named or any(step.name in state.inbox.receipts for step in sent)):
            arguments = {()}
        yield from ((effect, place) for parts in arguments for place in paths.read_by(effect.use.args, parts))
