"""Formats the gate benchmark's results as Markdown tables."""

from collections.abc import Sequence

from ops.bench.gate.shares import GRADES, Arm, Comparison, Grade, wilson


def _share(arm: Arm, grade: Grade) -> str:
    count, total = arm.count(grade), len(arm.grades)
    low, high = wilson(count, total)
    return f"{100 * count / total:.1f}% ({100 * low:.1f} to {100 * high:.1f})"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> str:
    rule = "|" + "---|" * labels + "--:|" * (len(header) - labels)
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, rule, *rest])


def shares(comparisons: Sequence[Comparison]) -> str:
    rows = [
        [each.name, gate, *(_share(arm, grade) for grade in GRADES)]
        for each in comparisons
        for gate, arm in each.arms.items()
    ]
    return _table(["", "Gate", *GRADES.values()], rows, labels=2)


def tokens(comparisons: Sequence[Comparison]) -> str:
    rows = [
        [each.name, gate, *(f"{spent / len(arm.grades):,.0f}" for spent in vars(arm.tokens).values())]
        for each in comparisons
        for gate, arm in each.arms.items()
    ]
    return _table(["", "Gate", "Tokens a run", "Of which reinjection", "Of which repair"], rows, labels=2)


def pairs(comparison: Comparison) -> str:
    """Tabulates each case's grade with the gate off against its grade with the gate on."""
    both = list(zip(comparison.off.grades, comparison.on.grades, strict=True))
    rows = [[label, *(str(both.count((off, on))) for on in GRADES)] for off, label in GRADES.items()]
    return _table(["Gate off", *(f"On: {label.lower()}" for label in GRADES.values())], rows, labels=1)
