"""Compares runs with the gate off and on. Run it as `python -m ops.bench.gate.run`."""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

from interlock.contracts.errors import InterlockError
from ops.bench.gate import chart, emails, real, simulation, tables
from ops.bench.gate.shares import Comparison


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m ops.bench.gate.run", description="Measures the gate, off and on.")
    parser.add_argument("--runs", type=int, default=2000, help="simulated, per mix and arm; 0 for none (default: 2000)")
    parser.add_argument("--seed", type=int, default=1, help="of the simulated faults (default: 1)")
    parser.add_argument("--data", type=Path, help="SOP-Bench's folder, which holds email_intent/")
    parser.add_argument("--base-url", help="the real model's OpenAI-compatible server")
    parser.add_argument("--replies", type=Path, help="keeps that model's replies; put it outside the repository")
    parser.add_argument("--development", action="store_true", help="use the development rows, not the test rows")
    parser.add_argument("--chart", type=Path, help="the SVG file to write")
    options = parser.parse_args(arguments)
    if len({value is None for value in (options.data, options.base_url, options.replies)}) > 1:
        parser.error("--data, --base-url and --replies go together")
    if options.runs < (0 if options.data else 1):
        parser.error("--runs must be at least 1, or 0 with --data")
    return options


def _real(options: argparse.Namespace) -> dict[str, list[Comparison]]:
    every_row = emails.read_rows(options.data)
    development, test = emails.split(every_row)
    rows = development if options.development else test
    result = asyncio.run(real.measure(rows, every_row, options.base_url, options.replies))
    title = f"A real model: {len(rows)} {'development' if options.development else 'test'} emails"
    print(title, tables.shares([result]), tables.pairs(result), tables.tokens([result]), sep="\n\n", end="\n\n")
    for topics, count in sorted(real.topics_allowed(rows).items()):
        print(f"The checks alone allow {topics} of the topics in {count} rows.\n")
    return {title: [result]}


def _simulated(options: argparse.Namespace) -> dict[str, list[Comparison]]:
    results = []
    for name in simulation.MIXES:
        print(f"simulating: {name}", file=sys.stderr)
        results.append(asyncio.run(simulation.simulate(name, options.runs, options.seed)))
    title = f"A simulation: five steps at 90% each, {options.runs:,} runs a bar"
    print(title, tables.shares(results), tables.tokens(results), sep="\n\n")
    return {title: results}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(arguments)
    try:
        sections = (_real(options) if options.data else {}) | (_simulated(options) if options.runs else {})
        if options.chart:
            options.chart.write_text(chart.draw(sections))
    except (InterlockError, OSError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
