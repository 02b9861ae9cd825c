"""The handlers of `workflows` and `describe`, by which a caller learns the named workflows and their inputs."""

from interlock.contracts import verbs
from interlock.contracts.console_views import NamedWorkflow, WorkflowList
from interlock.contracts.errors import InterlockError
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

    async def workflows(self, caller: Caller, request: verbs.Request) -> WorkflowList:
        in_folders = {file.workflow for file in self._folders.files() if file.workflow} if self._folders else set()
        found = []
        for name in sorted({*in_folders, *await self._journal.tables.scan("workflows")}):
            try:
                if ir := (await self.describe(caller, verbs.AboutWorkflow(name))).ir:
                    found.append(NamedWorkflow(name, ir.intent.objective))
            except InterlockError as error:
                # One name that cannot be run, such as one that two files have, must not hide the others.
                if error.code == "unavailable":
                    raise
        return WorkflowList(found)
