"""What policy knows about a run's workflow name: who owns it, and whether the run's text was published under it."""

from typing import NamedTuple

from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Submitted
from interlock.contracts.settings import Settings
from interlock.contracts.values import Json, digest
from interlock.journal import workflows
from interlock.journal.lru import LruCache
from interlock.journal.store import Journal


class Standing(NamedTuple):
    """What policy knows about one run's use of its workflow name."""

    facts: dict[str, Json]
    """The values of `published` and `workflow_owner`, which policy rules can read."""
    denial: str | None = None


_UNASKED = Standing({})


class Ownership:
    """Looks up a run's `Standing`. It reads the journal only if a policy rule reads `workflow`, `published` or
    `workflow_owner`.
    """

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal = journal
        read = {name for rule in settings.policy for name in rule.reads}
        self._has_folders = bool(settings.workflows)
        self._guards_names = "workflow" in read
        self._needed = not read.isdisjoint({"workflow", "published", "workflow_owner"})
        # A name never changes hands and a revision is never withdrawn, so a published run stays published.
        self._published: LruCache[str, Standing] = LruCache(4096)

    async def of(self, run: str, workflow: str, submitted: Submitted | None = None) -> Standing:
        if not self._needed:
            return _UNASKED
        if known := self._published.get(run):
            return known
        owner = (await self._journal.tables.get("owners", workflow) or b"").decode()
        facts: dict[str, Json] = {"published": False, "workflow_owner": owner}
        if not (owner or self._has_folders):
            return Standing(facts)
        submitted = submitted or await self._journal.submission(run)
        if submitted.is_in_folder or (owner and await self._is_revision(workflow, submitted.spec)):
            return self._published.put(run, Standing(facts | {"published": True}))
        if self._guards_names and owner and owner != submitted.principal:
            return Standing(
                facts,
                f"the name {workflow} belongs to {owner}, and this text is not one of its published revisions; "
                f"run the published {workflow}, or give this spec another name",
            )
        return Standing(facts)

    async def _is_revision(self, workflow: str, spec: str) -> bool:
        """Whether the spec is a published revision, apart from its line endings and byte-order mark."""
        text = (await self._journal.get_blob(spec)).decode().removeprefix("\ufeff").replace("\r\n", "\n")
        for revision in dict.fromkeys([spec, digest(text.encode()), digest(text.replace("\n", "\r\n").encode())]):
            try:
                await workflows.published(self._journal, f"{workflow}@{revision}")
            except InterlockError as error:
                if error.code != "not_found":
                    raise
            else:
                return True
        return False
