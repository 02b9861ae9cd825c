"""How many seeded faults `compile --verify` catches in the SOP-Bench specs with no model and no dry run.

    python -m ops.bench.prose.catching FOLDER [--domain NAME] [--per-kind 1000] [--seed 2]

A fault is caught if the compiler or the obligations say something that they do not say of the unchanged spec.
"""

import argparse
from collections import Counter
from pathlib import Path

from interlock.contracts import documents
from interlock.services.authoring.prose import clauses
from interlock.services.authoring.prose.review import Review, Reviewer
from interlock.services.authoring.yaml_writer import as_yaml
from interlock.services.project import read_text
from ops.bench.prose.faults import KINDS, seeded
from ops.bench.sop.domains import load_domains
from ops.bench.sop.rows import read_rows
from ops.bench.sop.trials import build_project

_COLUMNS = ("Compiler", "Obligations: an error", "Only a warning", "Missed")


def _alarms(review: Review) -> Counter[tuple[str, ...]]:
    """Counts a review's violations, ignoring step names, which shift when a step is dropped."""
    return Counter(
        (each.layer, each.severity, each.kind, each.clause or "", each.message.partition(" ")[2])
        for each in review.found
        if each.layer == "obligations" or each.severity == "error"
    )


def _column(new: Counter[tuple[str, ...]]) -> str:
    found = {each[:2] for each in new}
    ranked = [("compiler", "error"), ("obligations", "error"), ("obligations", "warning")]
    return next((name for name, each in zip(_COLUMNS, ranked, strict=False) if each in found), _COLUMNS[-1])


def main(options: argparse.Namespace) -> None:
    caught: Counter[tuple[str, str]] = Counter()
    domains = load_domains()
    for domain in (domains[name] for name in options.domain or domains):
        project = build_project(options.folder, domain, read_rows(options.folder, domain))
        prose = read_text(options.folder / domain.name / "sop.txt", "invalid_input")
        reviewer = Reviewer(project, project.settings.default_principal, clauses.split(prose), None)
        spec = documents.load(domain.spec.read_text(), "invalid_spec").value
        unchanged = reviewer.check(as_yaml(spec))
        alarms = [each for each in unchanged.found if each.layer == "obligations"]
        print(
            f"{domain.name}, unchanged: {len(unchanged.errors)} errors, {len(alarms) - len(unchanged.errors)} warnings"
        )
        print("".join(f"  {each.severity}: {each.message}\n" for each in alarms), end="", flush=True)
        for kind, faulty in seeded(spec, options.per_kind, options.seed):
            column = _column(_alarms(reviewer.check(as_yaml(faulty))) - _alarms(unchanged))
            caught.update([(kind, column), ("all", column)])
    print(f"\n| Fault | Seeded | {' | '.join(_COLUMNS)} |\n|---|{'--:|' * (len(_COLUMNS) + 1)}")
    for kind in (*KINDS, "all"):
        counts = [caught[kind, column] for column in _COLUMNS]
        print(f"| {kind.capitalize()} | {sum(counts)} | {' | '.join(map(str, counts))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--domain", action="append", choices=list(load_domains()))
    parser.add_argument("--per-kind", type=int, default=1000, help="faults of each kind in each spec, at most")
    parser.add_argument("--seed", type=int, default=2)
    main(parser.parse_args())
