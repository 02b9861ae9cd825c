"""A project's folders of workflows, with some specs added or replaced in memory."""

from collections.abc import Sequence

from interlock.services.parse.folders import WorkflowFile, WorkflowFolders


class Overlaid(WorkflowFolders):
    """The files of `base`, except that each of `added` takes the place of any file with its workflow's name."""

    def __init__(self, base: WorkflowFolders, added: Sequence[WorkflowFile]) -> None:
        super().__init__()
        self._base, self._added = base, added

    def __bool__(self) -> bool:
        return bool(self._base or self._added)

    def files(self) -> list[WorkflowFile]:
        names = {file.workflow for file in self._added}
        return [*self._added, *(file for file in self._base.files() if file.workflow not in names)]
