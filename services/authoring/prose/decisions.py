"""Makes the table of what a spec decides: for each side of each condition, the values and the end of a real dry run."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts.cel import expressions, notes
from interlock.contracts.errors import path_text
from interlock.contracts.ir import IR, Branch, Effect, Loop
from interlock.contracts.json_schema import formats
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run import conditions, coverage
from interlock.services.authoring.dry_run.comparisons import Comparison, ComparisonResult, is_number
from interlock.services.authoring.dry_run.coverage import BranchKey
from interlock.services.authoring.dry_run.trials import Decides, Trial, effects_sent, leaves
from interlock.services.authoring.prose.clauses import Clause, plain
from interlock.services.authoring.prose.parts import Part
from interlock.services.authoring.prose.prompts import compact
from interlock.services.check.analysis import Analysis

_LONGEST_VALUE = 60
_MAX_FIELDS = 4
_MAX_EXAMPLES = 4

Taker = tuple[Trial, list[ComparisonResult]]
"""A run that takes a branch, with the results of the comparisons that chose it."""


class Decision(Struct):
    """One row of the table."""

    path: str
    clauses: list[str]
    branch: str
    """The branch, in the spec's terms."""
    given: list[str]
    """The values that the condition read."""
    outcome: str | None
    """What the run went on to do. It is None if no run was found that takes the branch."""


def _short(value: Json) -> str:
    text = compact(value) if isinstance(value, str | bool | list | dict | None) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _given(result: ComparisonResult, trial: Trial) -> Iterator[str]:
    for side, value in ((result.comparison.left, result.left), (result.comparison.right, result.right)):
        # Of a macro's list, only the first item was examined, and another may have decided.
        if "[0]" in side and "[0]" not in result.comparison.source:
            name, scope = side.partition("[0]")[0], trial.dry_run.evaluated[result.comparison.source][0]
            with suppress(expressions.ExpressionError):
                if len(items := expressions.evaluate(name, scope)) > 1:
                    side, value = name, items
        if side[0].isalpha() and side not in ("true", "false", "null"):
            yield f"{side} is {_short(value)}"


def _asks(trial: Trial) -> bool:
    return any(section == "people" for section, _ in trial.dry_run.script.used)


def _change(tool: str, args: Json, is_undo: bool) -> str:
    """Names an effect, with its amounts."""
    amounts = [
        f"{path_text(path)} {each}"
        for path, each in leaves(args)
        if is_number(each) or (isinstance(each, str) and formats.fits(formats.DECIMAL, each))
    ]
    return f"undo {tool}" if is_undo else tool + f" ({', '.join(amounts[:_MAX_FIELDS])})" * bool(amounts)


def _outcome(trial: Trial, ir: IR, telling: Sequence[str]) -> str:
    run, did = trial.dry_run.run, [_change(*each) for each in effects_sent(trial, ir)]
    did += ["a person decides"] * _asks(trial)
    if not trial.succeeded:
        return "; ".join([*did, f"fails at {run.error.step}: {run.error.code}" if run.error else "waits"])
    output = {path_text(path): each for path, each in leaves(run.output)}
    shown = [name for name in telling if name in output][:_MAX_FIELDS] or [*output][:_MAX_FIELDS]
    return "; ".join([*did, ", ".join(f"{name}: " * bool(name) + _short(output[name]) for name in shown)])


def _telling_fields(trials: Sequence[Trial]) -> list[str]:
    """Returns the fields of the output that differ between runs. Names come first, and the commonest of those."""
    values: dict[str, list[Json]] = {}
    for path, value in (leaf for trial in trials if trial.succeeded for leaf in leaves(trial.dry_run.run.output)):
        values.setdefault(path_text(path), []).append(value)
    varying = [name for name, seen in values.items() if any(each != seen[0] for each in seen)]
    return sorted(varying, key=lambda name: (-len(values[name]), not isinstance(values[name][0], str)))


def _conditions(ir: IR, analysis: Analysis) -> Iterator[tuple[BranchKey, str, list[str], str]]:
    """Yields each branch's key, its path, the conditions that decide it, and for a `?:` the value that it gives."""
    for index, node in enumerate(ir.nodes):
        if isinstance(node, Branch):
            sources = [condition for condition, _ in node.arms]
            for arm in range(len(sources) + 1):
                path = f"{node.path}.switch[{arm}]" if arm < len(sources) else node.path
                yield ("node", index, arm), path, sources[arm : arm + 1] or sources, ""
        elif isinstance(node, Loop):
            yield from ((("node", index, arm), node.path, [node.condition], "") for arm in (0, 1))
    for step in ir.steps.values():
        if isinstance(step, Effect) and step.approval and step.approval.when:
            yield from ((("approval", step.id, arm), step.path, [step.approval.when], "") for arm in (0, 1))
    for place, name, choice in coverage.choices(analysis):
        yield from ((("choice", name, arm), path_text(place), [], choice.arms[arm]) for arm in (0, 1))
    for index, handler in enumerate(ir.handlers):
        for kind, count in (
            ("catch", len(handler.catches)),
            ("interrupt", len([*coverage.causes(handler.interrupt)]) if handler.interrupt else 0),
        ):
            yield from (((kind, index, arm), handler.path, [], "") for arm in range(count))


def table(ir: IR, analysis: Analysis, parts: Sequence[Part], trials: Sequence[Trial]) -> list[Decision]:
    """Returns the rows in the spec's order. Each shows a run that succeeds at the condition's edge, if any does."""
    described, telling = coverage.branches(ir, analysis), _telling_fields(trials)
    known = {each[0]: each[1:] for each in _conditions(ir, analysis)}
    choices = {name: choice for _, name, choice in coverage.choices(analysis)}
    rows = []
    for key, words in ((key, words) for key, words in described.items() if key in known):
        path, sources, gives = known[key]
        wanted = [each for source in sources for each in conditions.comparisons_in(source)]
        wanted += conditions.comparisons_of(choices[str(key[1])].formula) if key[0] == "choice" else ()
        around = [part for part in parts if f"{path}.".startswith(f"{path_text(part.path)}.")]
        cited = max(around, key=lambda part: len(part.path)).clauses if around else None
        branch = words.partition(": ")[2]
        row = Decision(path, _most_alike_first(cited or (), f"{branch} {gives}"), branch, [], None)
        value, shown = f"gives {gives}; " * (0 < len(gives) <= _LONGEST_VALUE and "?" not in gives), {}
        takers = [(trial, _results(trial, wanted)) for trial in trials if key in trial.branches]
        for trial, results in _examples(takers, is_compound=len(sources) <= 1 < len(wanted)):
            given = [*dict.fromkeys(each for result in results for each in _given(result, trial))]
            given += [f"{name} fails" for name in trial.failing]
            shown[tuple(given)] = replace(row, given=given, outcome=value + _outcome(trial, ir, telling))
        rows += [*shown.values()][:_MAX_EXAMPLES] or [row]
    return rows


def _examples(takers: Sequence[Taker], *, is_compound: bool) -> list[Taker]:
    """Returns the clearest run. For `&&` and `||`, returns one for each comparison that decides the condition alone."""
    found: dict[Comparison, Taker] = {}
    ranked = sorted(takers, key=_clarity, reverse=True)
    for trial, results in ranked if is_compound else ():
        for each in results:
            if Decides(each.comparison, each.holds) in trial.goals and not trial.failing:
                found.setdefault(each.comparison, (trial, results))
    return [*found.values()] or ranked[:1]


def _most_alike_first(clauses: Iterable[Clause], branch: str) -> list[str]:
    """Returns the ids of the clauses, first those that share the most words with the branch."""
    words = set(plain(branch).split()) - {"holds", "does", "not", "hold"}
    statements = (each for each in clauses if each.kind != "heading")
    return [each.id for each in sorted(statements, key=lambda each: -len(words.intersection(plain(each.text).split())))]


def _results(trial: Trial, wanted: Sequence[Comparison]) -> list[ComparisonResult]:
    def name(each: Comparison) -> tuple[str, str]:
        return notes.detach(each.source)[0], each.text

    names = {*map(name, wanted)}
    return [result for each, result in trial.first.items() if name(each) in names]


def _clarity(candidate: Taker) -> tuple[bool, bool, Decimal, bool, int]:
    trial, results = candidate
    distance = sum((abs(each.gap) for each in results if each.is_threshold), Decimal())
    return not trial.failing, trial.succeeded, -distance, not _asks(trial), len(trial.steps)
