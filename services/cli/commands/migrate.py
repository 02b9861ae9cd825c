"""The administrator's commands: `migrate` and `archive`."""

from contextlib import AsyncExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Option

from interlock.contracts import durations
from interlock.contracts.errors import InterlockError
from interlock.services.cli import progress, text
from interlock.services.cli.invocation import Invocation, run_async
from interlock.services.cli.terminal import DONE, FAILED

if TYPE_CHECKING:
    from interlock.journal.migration.copying import Counts
    from interlock.journal.migration.moving import Source
    from interlock.services.host.maintenance.archiving import Tally
    from interlock.services.host.maintenance.places import Place

DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and change nothing.")]
FromJournal = Annotated[
    str | None, Option("--from", metavar="JOURNAL", help="Use this journal or backup, instead of the project's.")
]
# A command's JSON document, and its lines for people.
_Report = tuple[dict[str, Any], list[str]]


def migrate(
    call: Invocation,
    to: Annotated[
        str | None,
        Option(
            metavar="JOURNAL", help="An empty journal: a file, a nats:// address, or `up` for that command's server."
        ),
    ] = None,
    source: FromJournal = None,
    backup: Annotated[bool, Option("--backup", help="Copy to a file, and leave the journal open.")] = False,
    abandon: Annotated[
        bool, Option("--abandon", help="Give up an unfinished migration, and reopen the journal.")
    ] = False,
    shards: Annotated[int | None, Option(min=1, max=64, help="For new streams. Default: the settings'.")] = None,
    replicas: Annotated[int | None, Option(min=1, max=5, help="For new streams. Default: the settings'.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Copy the journal to an empty one, check the copy, and close the old one. It is safe to interrupt and repeat."""
    from interlock.journal.migration import moving
    from interlock.services.host.maintenance.places import UP, place

    if abandon == (to is not None) or (abandon and backup):
        raise InterlockError("invalid_request", "give either --to JOURNAL, or --abandon by itself")
    if backup and to and (to == UP or "://" in to):
        raise InterlockError("invalid_request", "a backup is a file; `migrate --from FILE` restores it to any journal")
    project, _ = call.project_for_operator("move the journal")

    async def work() -> _Report:
        async with AsyncExitStack() as stack:
            old = await (await stack.enter_async_context(place(project, source))).as_source()
            if abandon:
                await moving.abandon(old, dry_run)
                line = f"{old.name} {'would be' if dry_run else 'is'} open again; remove the unfinished copy"
                return {"from": old.name, "abandoned": True}, [line]
            new = await stack.enter_async_context(place(project, to, shards=shards, replicas=replicas))
            if not backup:
                return await _move(old, new, dry_run)
            counts = await moving.back_up(old, new, progress.bar, dry_run)
            verb = "would back up" if dry_run else "backed up and checked"
            return _copied(old, new, counts), [f"{verb} {old.name} to {new.name}", _counted(counts)]

    try:
        document, lines = run_async(work())
    except KeyboardInterrupt:
        call.terminal.note("interrupted; nothing is lost. Repeat the command to finish")
        raise
    call.terminal.result({"ok": True, "dry_run": dry_run, **document}, "\n".join(lines))


async def _move(old: "Source", new: "Place", dry_run: bool) -> _Report:
    from interlock.journal.migration import moving

    counts, is_restore = await moving.migrate(old, new, progress.bar, dry_run)
    if counts is None:
        lines = [f"{old.name} has already been copied to {new.name}"]
    else:
        lines = [f"{'would copy' if dry_run else 'copied and checked'} {old.name} to {new.name}", _counted(counts)]
    if is_restore:
        lines.append(
            "the backup knows nothing of effects applied since it was made: set `look_first` before you start services"
        )
    elif not dry_run:
        lines.append("the old journal is closed. Point `journal:` or INTERLOCK_JOURNAL at the new one, and restart")
    return _copied(old, new, counts) | {"restored": is_restore}, lines


def _copied(old: "Source", new: "Place", counts: "Counts | None") -> dict[str, Any]:
    return {"from": old.name, "to": new.name, "copied": counts}


def _counted(counts: "Counts") -> str:
    parts = [
        text.count(counts.runs, "run"),
        text.count(counts.keys, "effect key"),
        f"{text.count(counts.records, 'record')} ({counts.pending} pending)",
        text.count(counts.timers, "timer"),
        text.count(counts.rows, "table row"),
        text.count(counts.blobs, "blob"),
        text.count(counts.data_keys, "data key"),
    ]
    left_out = f"; left out {text.count(counts.archived_records, 'record')} of archived runs"
    return f"  {', '.join(parts)}{left_out * bool(counts.archived_records)}"


def archive(
    call: Invocation,
    before: Annotated[
        str, Option(metavar="AGE", help="Archive the runs that ended longer ago than this, such as 90d.")
    ],
    to: Annotated[Path, Option(metavar="DIR", help="The folder for the runs' files.")],
    every: Annotated[bool, Option("--all", help="Also archive runs that could be resumed or rolled back.")] = False,
    move_to: Annotated[
        str | None, Option(metavar="JOURNAL", help="Then migrate to this journal, which frees the space on NATS.")
    ] = None,
    source: FromJournal = None,
    dry_run: DryRun = False,
) -> int:
    """Export ended runs to files, and free their space. Their ids and their effects' keys stay taken."""
    from interlock.journal.backends.jetstream import accounts
    from interlock.journal.migration import marks
    from interlock.journal.migration.sqlite import SqliteContents
    from interlock.services.host.maintenance import archive_files
    from interlock.services.host.maintenance.archiving import Archiver, Tally
    from interlock.services.host.maintenance.places import place

    try:
        age_s = durations.seconds(before)
    except ValueError as error:
        raise InterlockError("invalid_request", f"--before: {error}") from None
    project, principal = call.project_for_operator("archive runs")
    folder = to.expanduser().absolute()

    async def work() -> tuple[Tally, _Report]:
        async with AsyncExitStack() as stack:
            here = await stack.enter_async_context(place(project, source))
            old, tally = await here.as_source(), Tally()
            new = await stack.enter_async_context(place(project, move_to)) if move_to is not None else None
            departure = marks.departure_in(await old.contents.mark(marks.DEPARTURE))
            if departure is None:
                journal = await here.project.open_journal(accounts.ADMIN)
                stack.push_async_callback(journal.storage.close)
                archiver = Archiver(journal, None if dry_run else folder, journal.now() - age_s, principal, every)
                with nullcontext() if dry_run else archive_files.locked(folder):
                    tally = await archiver.run(progress.bar)
            elif new is None or departure.target is None:
                raise InterlockError("conflict", departure.reason)
            if new:
                moved, lines = await _move(old, new, dry_run)
                return tally, ({"freed": not dry_run, "migration": moved}, lines)
            if not isinstance(old.contents, SqliteContents):
                advice = "NATS deletes no record, so only a copy frees the space: repeat this with --move-to JOURNAL"
                return tally, ({"freed": False}, [advice])
            if not dry_run:
                await old.contents.free_archived()
            return tally, ({"freed": not dry_run}, [])

    try:
        tally, (document, lines) = run_async(work())
    except KeyboardInterrupt:
        call.terminal.note("interrupted; nothing is lost. Repeat the command to finish")
        raise
    document = {
        "ok": not tally.damaged,
        "dry_run": dry_run,
        "to": str(folder),
        **msgspec.to_builtins(tally),
        **document,
    }
    call.terminal.result(document, "\n".join([*_tallied(tally, folder, dry_run), *lines]))
    return FAILED if tally.damaged else DONE


def _tallied(tally: "Tally", folder: Path, dry_run: bool) -> list[str]:
    left = {
        "that can still be resumed or rolled back; --all archives those too": tally.reopenable,
        "whose retention is not over": tally.awaiting_erasure,
        "that changed meanwhile; repeat the command": tally.changed,
        "that cannot be read or audited:": tally.damaged,
    }
    verb = "would archive" if dry_run else "archived"
    return [
        f"{verb} {text.count(tally.archived, 'run')} to {folder} ({text.count(tally.bytes, 'byte')})",
        *(f"left {text.count(count, 'run')} {why}" for why, count in left.items() if count),
        *(f"  {run}: {problem}" for run, problem in tally.problems.items()),
    ]


COMMANDS = (migrate, archive)
