"""Moves a released journal to a three-node cluster, killing `migrate` twice. Exits 1 if work is lost or repeated."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import uvloop

from interlock.services.host.local.children import INTERLOCK
from ops.chaos.processes import die_with_parent
from ops.migration.trial import Options, Trial


def main() -> int:
    parser = argparse.ArgumentParser("python -m ops.migration", description=__doc__)
    parser.add_argument("--ended", type=int, default=1000)
    parser.add_argument("--parked", type=int, default=200, help="a third each wait for a person, a signal and a time")
    parser.add_argument("--timer", default="90s", help="how long those that wait for a time do so")
    parser.add_argument("--release", default="41bd8ac", help="the commit whose code makes the journal")
    given = parser.parse_args()
    if given.ended < 5 or given.parked < 3:
        parser.error("--ended must be at least 5, and --parked at least 3")
    for name in [name for name in os.environ if name.startswith("INTERLOCK_") and name != "INTERLOCK_NATS_SERVER"]:
        del os.environ[name]
    folder = Path(tempfile.mkdtemp(prefix="interlock-migration-"))
    print(f"Logs and stores are in {folder}, which is removed if the trial passes.")
    with (folder / "commands.log").open("ab") as log:

        def start(arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
            command = [*INTERLOCK, *arguments]
            return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, preexec_fn=die_with_parent)

        violations = uvloop.run(
            Trial(Options(given.ended, given.parked, given.timer, given.release), folder, start).run()
        )
    if violations:
        print(f"FAILED: {len(violations)} violations", *violations[:50], sep="\n")
        return 1
    shutil.rmtree(folder, ignore_errors=True)
    print("PASSED: every run finished and passed its audit, and nothing was paid or read twice.")
    return 0


sys.exit(main())
