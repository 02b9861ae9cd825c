"""Measures Interlock, Restate, Temporal, DBOS and LangGraph in rotation. `make bench` installs them and runs this.

Stores go in the temporary folder, which must be on a real disk: syncing is part of the result.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from statistics import median

from ops.bench.speed.workload import Figures

RESTATE = "Restate"
# The module and variant of each engine, in the order in which they run.
ENGINES = {
    "Interlock, embedded": ("ours", "embedded"),
    RESTATE: ("peer_restate", "1"),
    "DBOS, SQLite": ("peer_dbos", "sqlite"),
    "LangGraph, SQLite": ("peer_langgraph", "sqlite"),
    "Interlock, JetStream, one process": ("ours", "one"),
    "DBOS, PostgreSQL": ("peer_dbos", "postgres"),
    "LangGraph, PostgreSQL": ("peer_langgraph", "postgres"),
    "Interlock, JetStream, six processes": ("ours", "six"),
    "Temporal": ("peer_temporal", ""),
    "Interlock effects, embedded": ("ours", "embedded-effects"),
    "Interlock effects, JetStream, one process": ("ours", "one-effects"),
    "Interlock effects, JetStream, six processes": ("ours", "six-effects"),
    "Floor, SQLite": ("floor", "sqlite"),
    "Floor, JetStream": ("floor", "jetstream"),
    "Floor, JetStream, with hops": ("floor", "jetstream-hops"),
    "Floor of effects, SQLite": ("floor", "sqlite-effects"),
}
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}


def _is_peer(name: str) -> bool:
    return ENGINES[name][0].startswith("peer_")


def _with_only_loopback(command: list[str]) -> list[str]:
    """Wraps a command so that it runs in a new network namespace. This needs Linux, `unshare` and `ip`."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--net", *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


def trial(name: str, peers_python: str, seconds: float) -> Figures:
    module, variant = ENGINES[name]
    python = peers_python if _is_peer(name) else sys.executable
    command = [python, "-m", "ops.bench.speed.trial", module, variant, str(seconds)]
    if name == RESTATE:
        command = _with_only_loopback(command)
    done = subprocess.run(command, env=os.environ | _NO_TELEMETRY, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr}")
    return Figures(*json.loads(done.stdout.splitlines()[-1]))


def table(trials: Mapping[str, Sequence[Figures]]) -> str:
    """Formats the results. Rates are compared with Restate's, and one run's time with the shortest of any peer."""
    medians = {name: Figures(*map(median, zip(*found, strict=True))) for name, found in trials.items()}
    peers = [figures for name, figures in medians.items() if _is_peer(name)]
    lines = ["| Engine | Steps/s | Range | To Restate | One run, ms | To best peer |", "|---|--:|--:|--:|--:|--:|"]
    for name, (rate, run_ms) in sorted(
        medians.items(), key=lambda row: ("Floor" in row[0], "effects" in row[0], -row[1].steps_per_s)
    ):
        rates = [figures.steps_per_s for figures in trials[name]]
        faster = f"{rate / medians[RESTATE].steps_per_s:.2f}" if RESTATE in medians else ""
        longer = f"{run_ms / min(peer.run_ms for peer in peers):.2f}" if peers else ""
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        lines.append(f"| {name} | {rate:,.0f} | {spread} | {faster} | {run_ms:.1f} | {longer} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has the peers installed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="of load in each trial")
    parser.add_argument("--only", action="append", help="the engines whose names hold this text")
    options = parser.parse_args()
    names = [name for name in ENGINES if any(part.lower() in name.lower() for part in options.only or [""])]
    if not names or options.rounds < 1:
        parser.error(f"there is nothing to run; the engines are: {'; '.join(ENGINES)}")
    trials: dict[str, list[Figures]] = {name: [] for name in names}
    for _ in range(options.rounds):
        for name in names:
            trials[name].append(found := trial(name, options.peers_python, options.seconds))
            print(f"{name}: {found.steps_per_s:,.0f} steps/s, {found.run_ms:.1f} ms", file=sys.stderr)
    print(table(trials))


if __name__ == "__main__":
    main()
