"""Formats runs, tasks and reports as text for people."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from interlock.contracts import signals
from interlock.contracts.errors import Failure
from interlock.contracts.views import AuditReport, CheckReport, Exchange, ListedRun, Run, StepView, Task
from interlock.services.cli import diagnostics

_STATUS_LABELS = {"verified": "ok", "failed": "FAILED"}
_MAX_ROWS = 40

_MAX_MESSAGES, _MAX_MESSAGE_LENGTH = 8, 600
_SPEAKERS = {"user": "model was told", "assistant": "model said", "tool": "tool gave"}


def value(item: Any) -> str:
    """Returns a value as one line of JSON, so that no value can imitate a line of the report."""
    return json.dumps(item, ensure_ascii=False)


def one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def table(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _last_rows(lines: list[str]) -> list[str]:
    hidden = len(lines) - _MAX_ROWS
    return [f"  ... {hidden:,} more, which --json lists", *lines[hidden:]] if hidden > 0 else lines


def steps(shown: Iterable[StepView]) -> list[str]:
    rows = (
        (each.id, _STATUS_LABELS.get(each.status, each.status), f"{each.attempts} attempts" * (each.attempts > 1))
        for each in shown
    )
    return table(rows, "  ")


def labels(found: Mapping[str, Any], most: int = _MAX_ROWS) -> str:
    """Returns labels as `NAME=VALUE`, with at most `most` values of a list. Anything but a plain word is quoted."""

    def word(item: Any) -> str:
        return item if isinstance(item, str) and re.fullmatch(r"[\w./:@+…-]+", item) else value(item)

    def words(item: Any) -> str:
        if not (isinstance(item, list) and item):
            return word(item)
        return ",".join(map(word, item[:most])) + ",…" * (len(item) > most)

    return " ".join(f"{word(name)}={words(item)}" for name, item in found.items())


def reason(tasks: Sequence[str], error: Failure | None, waiting_for: Sequence[str]) -> str:
    """Says in brief why one of many runs has stopped: its tasks, or else its error, or else what it waits for."""
    if tasks:
        return f"{'task' if len(tasks) == 1 else 'tasks'} {', '.join(tasks):.200}"
    if error:
        return f"{error.code}{f' in {error.step}' if error.step else ''}: {error.message:.400}"
    return f"for {', '.join(waiting_for):.200}" if waiting_for else ""


def run(view: Run, source: str = "spec", *, with_revision: bool = False) -> str:
    lines = [
        f"{view.workflow or 'run'} {view.run}: {view.status}{', erased' * view.erased}",
        *([f"archived to {view.archived}; `audit` and `replay` take that file"] if view.archived else []),
        *([f"revision: {view.revision}"] if with_revision and view.revision else []),
        *_last_rows(steps(view.steps)),
    ]
    if view.effects:
        lines += ["effects:", *_last_rows(table(((e.step, e.capability, e.key, e.state) for e in view.effects), "  "))]
    if view.labels:
        lines.append(f"labels: {labels(view.labels)}")
    if view.status == "succeeded" and not (view.erased or view.archived):
        lines.append(f"output: {value(view.output)}")
    if view.usage.tokens:
        lines.append(f"models: {count(view.usage.tokens, 'token')}, ${view.usage.usd:.4f}")
    if errors := [each for each in view.diagnostics if each.severity == "error"]:
        lines += ["", diagnostics.render_all(errors, source)]
    elif view.error and not view.tasks:
        where = f" in {view.error.step}" if view.error.step else ""
        lines.append(f"error[{view.error.code}]{where}: {one_line(view.error.message)}")
    earlier = (each.error for each in view.steps if each.error and each.error != view.error)
    lines += _last_rows([f"{each.step} failed with {each.code}: {one_line(each.message)}" for each in earlier])
    lines += _last_rows([f"waiting for {each}" for each in view.waiting_for])
    if view.status != "running":
        lines += _last_rows([f"no step has taken {signals.words([each])}" for each in view.kept_signals])
    if view.tasks:
        lines += ["", tasks(view.tasks[:_MAX_ROWS])]
    if len(view.tasks) > _MAX_ROWS:
        lines.append(f"\nand more: interlock tasks --run {view.run}")
    return "\n".join(lines)


def exchange(call: Exchange) -> str:
    prompt = call.prompt
    lines = [f"{call.step} to {call.model}: {count(call.usage.tokens, 'token')}, max_tokens {prompt.max_tokens}"]
    lines += [f"  tool {tool.name}: {value(tool.description)} {value(tool.schema)}" for tool in prompt.tools]
    parts = [("system", prompt.instructions)]
    for message in filter(None, (*prompt.messages, call.reply)):
        asked = [f"{each.name}({value(each.args)})" for each in message.calls if message.role == "assistant"]
        parts += [
            ("attached", f"{each.name}: {each.media_type}, {count(each.size, 'byte')}, {each.digest}")
            for each in message.attachments
        ]
        if message is call.reply and message.reasoning and message.reasoning.text:
            parts.append(("reasoning", message.reasoning.text))
        parts.append(("reply" if message is call.reply else message.role, "\n".join([message.text, *asked]).strip()))
    for role, words in [*parts, *([("refused", call.error.message)] if call.error else [])]:
        lines += [f"  {role}:", *(f"    | {line}" for line in words.split("\n"))]
    return "\n".join(lines)


def runs(found: Sequence[ListedRun]) -> str:
    rows = [
        (
            *(each.run, each.workflow or "-", each.status, each.principal, each.submitted_at),
            *((each.revision or "-").removeprefix("sha256:")[:8], each.error or "", labels(each.labels, 3)),
        )
        for each in found
    ]
    headings = ("RUN", "WORKFLOW", "STATUS", "PRINCIPAL", "SUBMITTED", "REVISION", "ERROR", "LABELS")
    return "\n".join(table([headings, *rows])) if rows else "no runs"


def tasks(found: Sequence[Task]) -> str:
    return "\n\n".join("\n".join(_task(each)) for each in found) or "no open tasks"


def _conversation(task: Task) -> Iterator[tuple[str, str]]:
    """Yields the rows that show an approver what led a model to propose an effect. Long messages are cut short."""
    messages = task.conversation if task.kind == "approval" else ()
    shown = [*messages[:1], *messages[1:][-_MAX_MESSAGES:]]
    for message in shown:
        calls = [f"{call.name}({value(call.args)})" for call in message.calls if message.role == "assistant"]
        said = " ".join([value(message.text)] * bool(message.text) + calls)
        yield _SPEAKERS[message.role], said[:_MAX_MESSAGE_LENGTH] + "..." * (len(said) > _MAX_MESSAGE_LENGTH)
    if len(shown) < len(messages) or any(len(value(message.text)) > _MAX_MESSAGE_LENGTH for message in shown):
        yield "all of it", f"interlock tasks --run {task.run} --json"


def _task(task: Task) -> Iterator[str]:
    audience = f"the role {' or '.join(task.roles)}" if task.roles else "the submitter"
    yield f"task {task.id}: {task.kind} of {task.step}, for {audience}"
    yield from (f"  {one_line(each)}" for each in (task.title, task.message) if each)
    values = {
        "key": task.key,
        "arguments": task.args,
        "preview": task.preview,
        "evidence": task.show,
        "candidate": task.candidate,
    }
    rows = [(label, value(item)) for label, item in values.items() if item is not None]
    rows += [("asked by", reason) for reason in task.reasons if task.kind != "reconcile"]
    rows += [("earlier", f"{each.code}: {each.message}") for each in task.history[-6:] if each != task.error]
    rows += [("schema", value(task.schema))] if task.schema is not None and task.kind == "question" else []
    if task.count > 1:
        who = f", by {', '.join(task.approved_by)}" if task.approved_by else ""
        rows += [("so far", f"{len(task.approved_by)} of {task.count} approvals{who}")]
    if task.excluded:
        rows += [("not for", f"{', '.join(task.excluded)}, who gave a separate approval for this effect")]
    rows += [("may amend", f"{name}, if {bound}") for name, bound in task.amendable.items()]
    rows += [("reminded", count(task.reminders, "time"))] if task.reminders else []
    rows += [("escalated", f"to {' and '.join(task.escalated_to)}")] if task.escalated_to else []
    rows += [("expires", task.expires_at)] if task.expires_at else []
    yield from table([*rows, *_conversation(task)], "  ")
    if task.truncated:
        yield f"  whoever may decide it sees all of it with: interlock tasks --run {task.run}"
        return
    options = {
        "approve": [f" --hash {task.hash}" * (task.kind == "approval")],
        "answer": [" --value FILE"],
        "amend": [" --value FILE"],
        "resolve": [" --receipt FILE", " --not-applied"],
    }
    for verb in task.takes:
        yield from (
            f"  $ interlock {verb} {task.id}{each}{' --as NAME' * bool(task.roles)}" for each in options.get(verb, [""])
        )


def check(report: CheckReport, source: str) -> str:
    lines = [diagnostics.render_all(report.diagnostics, source), ""] if report.diagnostics else []
    errors = sum(each.severity == "error" for each in report.diagnostics)
    if not report.ok:
        return "\n".join([*lines, f"{source} is rejected: {count(errors, 'error')}"])
    burden = report.burden
    rows = [(each.id, each.cyclomatic, each.context_tokens, each.live_artifacts) for each in burden.steps]
    if len(rows) > _MAX_ROWS:
        rows = sorted(rows, key=lambda row: row[1:], reverse=True)[:10]
    total = ("the workflow", burden.cyclomatic, burden.context_tokens, burden.live_artifacts)
    lines += table([("STEP", "CYCLOMATIC", "CONTEXT TOKENS", "LIVE ARTIFACTS"), *rows, total])
    return "\n".join([*lines, "", f"{source} is ok: {count(len(burden.steps), 'step')}"])


def audit(report: AuditReport) -> str:
    if not report.ok:
        return "\n".join(["the audit FAILED", *(f"  {problem}" for problem in report.problems)])
    covered = f"{count(report.records, 'record')} and {count(report.ledger_records, 'ledger record')}"
    later = f"\n{count(report.unattested, 'later record')} not attested" if report.unattested else ""
    return (
        f"the audit passed: {report.run} {report.status}; {covered} match the attestation by key {report.key_id}{later}"
    )
