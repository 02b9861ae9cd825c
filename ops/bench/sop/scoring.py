"""Compares runs with their rows' labels. No other module uses the labels to judge a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from interlock.contracts.views import Run
from ops.bench.sop.rows import Row

Outcome = Literal["right", "wrong", "escalated", "failed"]


def outcome(run: Run, row: Row, scored: Sequence[str]) -> Outcome:
    """Grades a run. It is right if every scored column matches, ignoring letter case."""
    if run.status == "waiting" and run.tasks:
        return "escalated"
    if run.status != "succeeded" or not isinstance(run.output, dict):
        return "failed"
    answer = {name: str(value).casefold() for name, value in run.output.items()}
    return "right" if all(answer.get(name) == row[name].strip().casefold() for name in scored) else "wrong"


@dataclass(frozen=True)
class Score:
    """Counts of rows. `right`, `wrong` and `escalated` are from the first trial, and a failed run is wrong."""

    rows: int
    right: int
    wrong: int
    escalated: int
    always_right: int
    unstable: int


def score(trials: Sequence[Sequence[Outcome]]) -> Score:
    first, per_row = trials[0], [set(outcomes) for outcomes in zip(*trials, strict=True)]
    return Score(
        rows=len(first),
        right=first.count("right"),
        wrong=first.count("wrong") + first.count("failed"),
        escalated=first.count("escalated"),
        always_right=per_row.count({"right"}),
        unstable=sum(len(outcomes) > 1 for outcomes in per_row),
    )


def table(scores: Mapping[str, Score], trials: int) -> str:
    lines = [f"| Domain | Rows | Right | Wrong | Escalated | pass^{trials} | Unstable |", "|---|" + "--:|" * 6]
    lines += [
        f"| {name} | {each.rows} | {each.right} | {each.wrong} | {each.escalated} "
        f"| {each.always_right / each.rows:.1%} | {each.unstable} |"
        for name, each in scores.items()
    ]
    return "\n".join(lines)
