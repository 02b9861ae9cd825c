"""Runs refunds on a three-node JetStream cluster under faults. Exits 1 if a promise is broken."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from ops.chaos import trial

_SHOWN = 50


def main() -> int:
    parser = argparse.ArgumentParser("python -m ops.chaos", description=__doc__)
    parser.add_argument("--refunds", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=100, help="SIGKILLs and pauses of workers")
    parser.add_argument("--leader-kills", type=int, help="default: one for every 20 faults, and at least one")
    parser.add_argument("--restarts", type=int, help="of all servers; default: one for every 50 faults, at least one")
    parser.add_argument("--partitions", type=int, help="default: one for every 15 faults, and at least one")
    parser.add_argument("--server-pauses", type=int, help="default: one for every 30 faults, and at least one")
    parser.add_argument("--in-flight", type=int, default=64, help="the most runs at once")
    parser.add_argument("--patience", type=float, default=300, help="the seconds after which a run counts as stuck")
    parser.add_argument("--seed", type=int, default=1, help="fixes the refunds and the order of faults, not the timing")
    parser.add_argument("--keep", action="store_true", help="keep the logs and stores even if the trial passes")
    given = parser.parse_args()
    if given.refunds < 1 or given.in_flight < 1:
        parser.error("--refunds and --in-flight must be at least 1")
    spacing = {"leader_kills": 20, "restarts": 50, "partitions": 15, "server_pauses": 30}
    of_servers = {
        kind: max(1, given.faults // every) if getattr(given, kind) is None else getattr(given, kind)
        for kind, every in spacing.items()
    }
    options = trial.Options(
        given.refunds, given.faults, in_flight=given.in_flight, patience_s=given.patience, seed=given.seed, **of_servers
    )
    folder = Path(tempfile.mkdtemp(prefix="interlock-chaos-"))
    print(f"Logs and stores are in {folder}, which is removed if the trial passes, unless you give --keep.")
    try:
        violations = trial.run(options, folder)
    except KeyboardInterrupt:
        return 130
    if violations:
        print(f"FAILED: {len(violations)} violations", *violations[:_SHOWN], sep="\n")
        return 1
    if not given.keep:
        shutil.rmtree(folder, ignore_errors=True)
    print(
        "PASSED: nothing was paid twice, unapproved or over a throttle; nothing was lost or stuck; every audit passed."
    )
    return 0


sys.exit(main())
