"""Scores the SOP-Bench rule domains: python -m ops.bench.sop.run FOLDER"""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

from interlock.contracts.errors import InterlockError
from ops.bench.sop.domains import MAPPING, Domain, load_domains
from ops.bench.sop.rows import BadData, read_rows
from ops.bench.sop.scoring import Outcome, Score, outcome, score, table
from ops.bench.sop.trials import build_project, run_trial


async def measure(folder: Path, domain: Domain, trials: int) -> Score:
    rows = read_rows(folder, domain)
    project = build_project(folder, domain, rows)
    outcomes: list[list[Outcome]] = []
    for trial in range(1, trials + 1):
        print(f"{domain.name}: trial {trial} of {trials}", file=sys.stderr)
        runs = await run_trial(project, domain, rows)
        outcomes.append([outcome(run, row, domain.scored) for run, row in zip(runs, rows, strict=True)])
        for run, row in zip(runs, rows, strict=True):
            if run.error:
                print(f"  {row[domain.key]} failed at {run.error.step}: {run.error.message}", file=sys.stderr)
    return score(outcomes)


def main(arguments: Sequence[str] | None = None, mapping: Path = MAPPING) -> int:
    domains = load_domains(mapping)
    parser = argparse.ArgumentParser(prog="python -m ops.bench.sop.run", description="Scores SOP-Bench's rule domains.")
    parser.add_argument("folder", type=Path, help="holds one folder per domain")
    parser.add_argument("--trials", type=int, default=10, help="runs per row: the k of pass^k (default: 10)")
    parser.add_argument("--domain", action="append", choices=list(domains), help="may be repeated (default: all)")
    options = parser.parse_args(arguments)
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    try:
        scores = {
            name: asyncio.run(measure(options.folder, domains[name], options.trials))
            for name in options.domain or domains
        }
    except (BadData, InterlockError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(table(scores, options.trials))
    print("\nThe specs were written by a model from each procedure, not compiled from it automatically.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
