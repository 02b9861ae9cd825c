"""Finds a journal that is closed, half copied, or about to be left behind, for `up` and `doctor`."""

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.contracts.views import Diagnosis
from interlock.journal.backends.jetstream import accounts, logins
from interlock.journal.migration import marks
from interlock.journal.migration.contents import Contents
from interlock.journal.migration.jetstream import JetStreamContents
from interlock.journal.migration.sqlite import SqliteContents
from interlock.services.project import Project


async def embedded_warning(project: Project, target: str) -> Diagnosis | None:
    """Warns if the project has an embedded journal with runs, which a journal on NATS knows nothing of."""
    name = Settings().journal if project.settings.on_nats else project.settings.journal
    if not (file := project.folder / name).is_file():
        return None
    try:
        contents = await SqliteContents.open(file)
    except InterlockError:
        return None
    try:
        if await contents.mark(marks.DEPARTURE) or not await contents.count_records():
            return None
    finally:
        await contents.close()
    message = (
        f"NATS has a journal of its own. It knows nothing of the runs in {name}, and would apply their effects again"
    )
    fix = f"before NATS has runs, and with its services stopped: interlock migrate --from {name} --to {target}"
    return Diagnosis("journal", "warning", message, fix)


async def closed_error(project: Project) -> Diagnosis | None:
    """Reports that the project's journal has been closed by a migration."""
    settings, file = project.settings, project.folder / project.settings.journal
    contents: Contents | None
    if settings.on_nats:
        login = logins.connection_options(settings, project.folder, accounts.GATEWAY)
        try:
            contents = await JetStreamContents.open(settings.journal, login)
        except InterlockError:
            return None  # The checks of the server say more about why.
    else:
        contents = await SqliteContents.open(file) if file.exists() else None
    if contents is None:
        return None
    try:
        marks.require_complete(marks.arrival_in(await contents.mark(marks.ARRIVAL)))
        departure = marks.departure_in(await contents.mark(marks.DEPARTURE))
    finally:
        await contents.close()
    if departure is None:
        return None
    fix = "name the journal that is in use in `journal:` or INTERLOCK_JOURNAL"
    if not departure.is_complete:
        fix = "let `interlock migrate` finish, or repeat it with the same --to; `--abandon` reopens this journal"
    return Diagnosis("journal", "error", departure.reason, fix)
