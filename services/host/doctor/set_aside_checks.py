"""`doctor`'s check for runs that wait because a message of theirs was set aside."""

from collections import defaultdict

from interlock.contracts.views import Diagnosis
from interlock.journal.backends.jetstream import accounts
from interlock.services.gateway import index
from interlock.services.project import Project

_MAX_NAMED = 20
_FIX = "`interlock show RUN` gives the cause. Correct it and `resume` the run, or `cancel` it"


async def set_aside_warnings(project: Project) -> list[Diagnosis]:
    """Opens the project's journal, which must exist, and returns a warning for each capability with such runs."""
    journal, runs = await project.open_journal(accounts.GATEWAY), defaultdict[str, list[str]](list)
    try:
        async for entry in index.newest(journal, index.NEEDS_ATTENTION, first_page=1000):
            causes = {f"a call of {capability}" for capability in entry.set_aside_calls}
            for cause in causes or (["a message"] if entry.set_aside else []):
                runs[cause].append(entry.summary.run)
    finally:
        await journal.storage.close()
    return [
        Diagnosis("runs", "warning", f"{cause} is set aside, so these runs wait: {_listed(names)}", _FIX)
        for cause, names in sorted(runs.items())
    ]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(sorted(names)[:_MAX_NAMED]) + more
