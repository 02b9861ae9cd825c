"""The operator's command `rotate-master-key`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Option

from interlock.contracts.errors import InterlockError
from interlock.services.cli import progress
from interlock.services.cli.invocation import Invocation, run_async
from interlock.services.cli.terminal import DONE, FAILED

if TYPE_CHECKING:
    from interlock.journal.data_keys import KeyState
    from interlock.services.project import Project


def rotate_master_key(
    call: Invocation,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the keys that would move, and change nothing.")] = False,
) -> int:
    """Encrypt every data key under the master key, while workers run. It is safe to stop and to repeat."""
    project, _ = call.project_for_operator("rotate the master key")
    if project.settings.master_key_env is None:
        hint = "name the new key's variable in `master_key_env`, and any old key's in `fallback_master_key_env`"
        raise InterlockError("invalid_settings", f"there is no master key to move to; {hint}")
    # Opening would create an empty journal, and a clean report on that could lead someone to discard the old key.
    if not project.settings.on_nats and not (file := project.folder / project.settings.journal).exists():
        raise InterlockError("invalid_settings", f"there is no journal at {file}; check `journal` or INTERLOCK_JOURNAL")
    found, late = run_async(_rotate(project, dry_run))
    moved, current, unreadable = found["old"], found["current"], found["unreadable"]
    lines = [f"data keys: {moved:,} {'would move' if dry_run else 'moved'}, {current:,} already under the master key"]
    if unreadable:
        lines.append(f"{unreadable:,} open with no key given here; name the old key in `fallback_master_key_env`")
    if late:
        lines.append(f"{late:,} more were stored the old way meanwhile; restart every gateway, and run this again")
    ok = not (unreadable or late)
    counts = {"moved": moved, "current": current, "unreadable": unreadable, "late": late}
    call.terminal.result({"ok": ok, "dry_run": dry_run, **counts}, "\n".join(lines))
    return DONE if ok else FAILED


async def _rotate(project: "Project", dry_run: bool) -> "tuple[Counter[KeyState], int]":
    """Returns the states in which the keys were found, and how many old ones a second look found."""
    from interlock.journal.backends.jetstream import accounts
    from interlock.journal.key_rotation import rotate

    journal = await project.open_journal(accounts.GATEWAY)

    async def visit_all(label: str, only_look: bool) -> "Counter[KeyState]":
        with progress.bar(label, await journal.storage.count_secrets()) as advance:
            return await rotate(journal.data_keys, journal.storage, only_look, advance)

    try:
        found = await visit_all("data keys", dry_run)
        return found, 0 if dry_run else (await visit_all("checking", True))["old"]
    finally:
        await journal.storage.close()
