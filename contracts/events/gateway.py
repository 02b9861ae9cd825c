"""The events that the gateway writes for a principal."""

from typing import Literal

from msgspec import Struct

from interlock.contracts.events.base import Event
from interlock.contracts.events.plan import Paused
from interlock.contracts.events.upgrades import FanOutTerms, Revision, ThreadPlace
from interlock.contracts.values import Json
from interlock.contracts.views import RunSummary


class TokenUse(Struct, frozen=True):
    """The API token with which a request came. Whoever issued it has held it, and so could have sent the request."""

    id: str
    issued_by: str


class _MaybeByToken(Event, frozen=True, kw_only=True):
    """A class of its own makes `token` keyword-only, so that the other fields of a request keep their positions."""

    token: TokenUse | None = None


class Request(_MaybeByToken, frozen=True):
    """An event in which the gateway records what `principal` asked for, after authorizing the request."""

    principal: str


class Submitted(Request, frozen=True, tag="submitted"):
    """A request to start a run. The gateway writes it as the run's first record."""

    spec: str
    """The digest of the spec's text."""
    inputs: dict[str, Json]
    fingerprint: str
    """A digest of the submission, used to tell a repeated request from a different one with the same run id."""
    called: dict[str, tuple[str, str]] = {}
    """The workflows that the spec calls, however deeply, as they were then: the digest of each text, and its file."""
    is_in_folder: bool = False
    """Whether the spec is in one of the settings' `workflows` folders, and so counts as published."""
    is_call: bool = False
    """Whether the verb `call` started the run. Its inputs are then untrusted, whatever a revision says."""


class TaskDecided(Request, frozen=True, tag="task_decided"):
    """A person's verdict on a task. The gateway writes it when someone approves, rejects, answers or resolves."""

    task: str
    verdict: Literal["approved", "rejected", "answered", "amended", "applied", "not_applied"]
    hash: str | None = None
    """The hash of what the person was shown and approved."""
    value: Json = None
    """The answer to a question or a review, or the receipt of an effect that the person found applied."""
    reason: str | None = None
    missing: int = 0
    """How many more people must approve. The task stays open until this is 0."""
    escalated_to: str | None = None
    """The role in which the person approved, if they have only the one that the task was escalated to."""


class TaskAmended(TaskDecided, frozen=True, tag="task_amended"):
    """An approver's change to an effect's arguments, which are in `value`. The gateway writes it for `amend`.

    It has a tag of its own, so that a worker that does not know amendments leaves the run waiting.
    """


class Signalled(Request, frozen=True, tag="signalled"):
    """A signal for the run's waits and interrupts. The gateway writes it when someone sends one."""

    name: str
    value: Json = None
    id: str | None = None
    """The sender's id for the signal, which lets the gateway ignore a repeat."""
    about: str | None = None


class CancelRequested(Request, frozen=True, tag="cancel_requested"):
    """A request to stop the run. The gateway writes it when someone cancels."""

    round: int
    """The round to stop. A run starts in round 0, and each `Reopened` starts the next round."""
    rollback: bool = False
    overrule_reuse: bool = False
    """Whether the run may undo an effect whose receipt another run has reused."""


class ResumeRequested(Request, frozen=True, tag="resume_requested"):
    """A request to continue a run that has stopped or is stuck. The gateway writes it when someone resumes."""

    round: int
    """The round to start, or the run's current round if the run is not being reopened."""
    retried: tuple[str, ...] = ()
    """The hashes of the `SetAside` records that this request clears.

    Each record that was set aside is delivered again.
    """


class UpgradeRequested(Request, frozen=True, tag="upgrade_requested"):
    """A request to move the run to a new revision, with where the run stands in that revision.

    The gateway writes it when someone upgrades a run, having found that the revision would have had the same history.
    """

    revision: Revision
    stops: int
    """The run's `stops` when it was compared. The request lapses if the run moves on from there."""
    threads: dict[str, ThreadPlace]
    fan_outs: dict[str, FanOutTerms] = {}
    restarted: tuple[str, ...] = ()
    """The waiting steps that start again, because the revision changes what they wait for."""
    retired: tuple[str, ...] = ()
    """The unfinished steps that the revision lacks, or has not come to."""
    pauses: tuple[Paused, ...] = ()
    """The new terms of the waits in `restarted`."""
    reads: dict[str, dict[str, Json]] = {}
    """For each effect that goes on as it is, the artifacts that its new conditions read."""
    labels: dict[str, Json] = {}
    """The labels that the revision would have added or changed."""
    task: str | None = None
    """As in `RunStarted`."""


class AbandonRequested(Event, frozen=True, tag="abandon_requested"):
    """A request that the commit stage answer some commands without their tools, which have been removed.

    The gateway writes it when `principal` cancels or upgrades a run that waits for such a tool.
    """

    principal: str
    commands: tuple[tuple[str, int], ...]
    """Each command's step and number."""


class Seen(Event, frozen=True, tag="seen"):
    """A note that `principal` has read the run's values.

    The gateway writes it the first time that it shows those values to someone other than the submitter.
    """

    principal: str


class Erased(Event, frozen=True, tag="erased"):
    """A note that the run's values are erased. The gateway writes it when it destroys the run's data key."""

    principal: str
    summary: RunSummary
    """All that can still be shown of the run."""

    @property
    def words(self) -> str:
        """What has become of the run, to follow "has been"."""
        return "erased"


class Archived(Erased, frozen=True, tag="archived"):
    """A note that the run's records are in a file, and may be removed. `interlock archive` writes it.

    As after an erasure, only the summary is left of the run. The gateway writes it again if the run is then erased.
    """

    file: str
    through: int
    """The sequence of the last record in the file."""
    is_erased: bool = False

    @property
    def words(self) -> str:
        return f"{'erased, and ' * self.is_erased}archived to {self.file}"


_Ending = Erased | Archived
_Steering = Signalled | CancelRequested | ResumeRequested | UpgradeRequested | AbandonRequested
GatewayEvent = Submitted | TaskDecided | TaskAmended | _Steering | Seen | _Ending
