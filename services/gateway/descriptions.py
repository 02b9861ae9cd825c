"""The handler of `describe`, by which a caller who knows only a workflow's name learns its inputs."""

from interlock.contracts import verbs
from interlock.journal import workflows
from interlock.journal.store import Journal
from interlock.services.gateway.access import Caller
from interlock.services.gateway.submissions import Submissions
from interlock.services.parse.folders import WorkflowFolders


class Descriptions:
    """Compiles named workflows. A caller gets the IR only of a workflow that the policy could let it run."""

    def __init__(self, journal: Journal, submissions: Submissions, folders: WorkflowFolders | None) -> None:
        self._journal, self._submissions, self._folders = journal, submissions, folders

    async def describe(self, caller: Caller, request: verbs.AboutWorkflow) -> verbs.Compiled:
        if self._folders and (file := self._folders.find(request.workflow)):
            text = file.text
        else:
            text = (await self._journal.get_blob(await workflows.published(self._journal, request.workflow))).decode()
        return await self._submissions.check(caller, verbs.AboutSpec(text))
