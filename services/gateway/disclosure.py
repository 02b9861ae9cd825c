"""The rules for handing out a run's values: whose replies are redacted, and who is recorded as having seen them."""

from interlock.contracts.events import Seen
from interlock.contracts.settings import Settings
from interlock.contracts.views import Task
from interlock.journal import catalog
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal, Origin
from interlock.services.gateway import access
from interlock.services.gateway.access import Caller
from interlock.services.gateway.redaction.redactor import REDACTED, Redaction


def sees_secrets(caller: Caller, submitter: str) -> bool:
    return caller.name == submitter or bool(caller.roles & {access.OPERATOR, access.AUDITOR})


def is_addressed_to(caller: Caller, task: Task) -> bool:
    """Returns whether the caller may decide the task, or has approved it. Such a caller sees the whole task."""
    return caller.name in task.approved_by or not access.why_not_decide(caller, task)


class Disclosure:
    """Applies the project's `redact` setting, and writes the `Seen` events."""

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal = journal
        self.always_redacts = settings.redact == "always"

    def hides_from(self, caller: Caller, submitter: str, asked: bool) -> bool:
        """Returns whether to redact a run for this caller. `asked` is the request's `redact` field."""
        return (asked or self.always_redacts) and not sees_secrets(caller, submitter)

    async def redaction(self, state: RunState, marker: str = REDACTED) -> Redaction:
        """Returns the run's `Redaction`.

        Tools' schemas come from workers' announcements, so no tool's code is loaded.
        """
        ir = await self._journal.ir(state.ir) if state.ir else None
        return Redaction(state, ir, await catalog.capabilities(self._journal), marker)

    async def has_secrets_from(self, caller: Caller, state: RunState, asked: bool) -> bool:
        return self.hides_from(caller, state.principal, asked) and (await self.redaction(state)).has_secrets

    async def record_seen(self, caller: Caller, state: RunState) -> None:
        """Records the first time that a principal other than the submitter sees the run's values."""
        if not (caller.sees_all or state.inbox.erased or caller.name in (state.principal, *state.inbox.seen_by)):
            await self._journal.append("gateway", None, Origin(state.run, key=state.inbox.key), [Seen(caller.name)])
