"""The gateway's verbs: for each, its name, the type of its request, the type of its reply, and what it does.

The gateway dispatches from the table at the end of this module, and the client takes its types from the same table. To
add a verb, add a line to the table and a handler in `services/gateway/api.py`. A request's fields use the same words as
the command line.
"""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import UNSET, Meta, Raw, Struct

from interlock.contracts.console_views import Inbox, InboxOrder, TaskDetails, WorkflowList
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.ir import IR
from interlock.contracts.tokens import TokenChange, TokenList, TokenView
from interlock.contracts.values import Json
from interlock.contracts.views import (
    AuditReport,
    CallKind,
    CheckReport,
    Exchange,
    ListedRun,
    Offer,
    PersonView,
    Publication,
    Run,
    RunStatus,
    RunSummary,
    ScheduleView,
    Task,
    TimelineEntry,
)

Limit = Annotated[int, Meta(ge=1, le=100_000)]
SpecBody = str | dict[str, Any]
LabelValue = str | int | float | bool


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every request, and the request of a verb that takes no arguments."""

    redact: bool = False
    """Whether to hide a run's secrets in the reply. The submitter, operators and auditors still see them."""


class Submit(Request, frozen=True):
    """A request to run either a `spec` or a published `workflow`. It is safe to repeat with the same `id`."""

    id: str | None = None
    spec: SpecBody | None = None
    workflow: str | None = None
    inputs: dict[str, Any] | None = None


class Call(Request, frozen=True):
    """A request to run one read, effect or named workflow, with untrusted arguments. It is safe to repeat."""

    kind: CallKind
    name: str
    args: dict[str, Any] | None = None
    key: str | None = None
    """An effect's key, in place of the one that the gateway would make."""
    request_id: str | None = None
    """Tells this request from an earlier one that is otherwise the same."""


class AboutSpec(Request, frozen=True):
    """A request that carries a spec, as text or as a mapping."""

    spec: SpecBody


class AboutWorkflow(Request, frozen=True):
    """A request that names a workflow, as `submit` does."""

    workflow: str


class AboutRun(Request, frozen=True):
    """A request that names one run."""

    run: str


class ListRuns(Request, frozen=True):
    """A request for one page of runs. `before` is the id or the cursor of the last run on the previous page."""

    status: RunStatus | None = None
    workflow: str | None = None
    limit: Limit = 50
    before: str | None = None
    labels: dict[str, LabelValue | list[LabelValue]] | None = None
    """The labels that a run must have. With a list, the label must hold each of its values."""
    error: str | None = None
    since: str | None = None
    """The earliest time of submission: a duration before now, a date or a time."""
    search: Annotated[str, Meta(max_length=200)] | None = None
    """Words that must each be part of the run's id, of its workflow's name or of a label's value, in any case."""


class Reindex(Request, frozen=True):
    """A request to index the labels of some runs again, in the order given."""

    runs: Annotated[list[str], Meta(max_length=100)]


class AboutSchedule(Request, frozen=True):
    """A request that names one schedule."""

    schedule: str


class RunSchedule(AboutSchedule, frozen=True):
    """A request to start a schedule's run now. It is safe to repeat with the same `id`."""

    id: str | None = None


class RevokePerson(Request, frozen=True):
    """A request to end a principal's sessions, and to take the roles that the provider gave them."""

    name: str
    forget: bool = False
    """Whether to also unpair the address from its account at the provider."""


class ListTasks(Request, frozen=True):
    """A request for the open tasks of one run, or of all runs."""

    run: str | None = None
    limit: Limit = 100


class ListInbox(Request, frozen=True):
    """A request for a page of the caller's own tasks, and a page of those that wait for others."""

    search: Annotated[str, Meta(max_length=200)] = ""
    order: InboxOrder = "oldest"
    page: Annotated[int, Meta(ge=1)] = 1
    others_page: Annotated[int, Meta(ge=0)] = 1
    """With 0, the tasks of others are counted and not listed."""
    only_approvals: bool = False
    after: str | None = None


class Inspect(AboutRun, frozen=True):
    """A request for a run's details, with one page of its timeline. Page 1 is the newest."""

    timeline: Annotated[int, Meta(ge=1)] = 1
    audit: bool = False
    """Whether to audit an ended run even if it is long. That reads its whole journal."""


class Export(AboutRun, frozen=True):
    """A request for a run's journal."""

    sealed: bool = False
    """Whether to leave out the run's data key, so that the export can be audited but not read."""


class Cancel(AboutRun, frozen=True):
    """A request to stop a run."""

    rollback: bool = False
    overrule_reuse: bool = False
    """Whether to roll back even the effects whose receipts other runs have reused. Only an operator may set it."""
    dry_run: bool = False
    """Whether only to find out if the request would be accepted. The reply then has none of the run's values."""


class Resume(AboutRun, frozen=True):
    """A request to continue a run."""

    dry_run: bool = False
    """As in `Cancel`."""


class Upgrade(AboutRun, frozen=True):
    """A request to move a waiting or failed run to the revision that `to` names, as `NAME` or `NAME@sha256:...`."""

    to: str
    dry_run: bool = False
    """Whether only to find out if the run could be moved."""


class Signal(AboutRun, frozen=True):
    """A request to send a run a named signal."""

    name: str
    value: Json = None
    id: str | None = None
    """A signal that is sent again with the same id counts once."""
    about: str | None = None


class Audit(AboutRun, frozen=True):
    """A request to audit a run against one public `key`, or else against the keys that the journal lists."""

    key: str | None = None


class AboutTask(Request, frozen=True):
    """A request that names one task."""

    task: str


class Approve(AboutTask, frozen=True):
    """A request to approve a task. To approve an effect, give the `hash` that the task showed."""

    hash: str | None = None


class Reject(AboutTask, frozen=True):
    """A request to reject a task."""

    reason: str | None = None
    hash: str | None = None


class Answer(AboutTask, frozen=True):
    """A request that supplies the value for a question or a review."""

    value: Json


class Amend(AboutTask, frozen=True):
    """A request to change some of an effect's arguments. With a `hash`, it is refused if the task shows another."""

    value: dict[str, Any]
    hash: str | None = None


class Resolve(AboutTask, frozen=True):
    """A request that gives an unknown effect's `receipt`, or says that the effect was `not_applied`."""

    receipt: Json = UNSET
    not_applied: bool = False


class ChangeToken(Request, frozen=True):
    """A request to issue an API token for the principal `name`, or to `revoke` all its tokens or the one with `id`."""

    name: str
    expires: str | None = None
    revoke: bool = False
    id: str | None = None


class VerifyToken(Request, frozen=True):
    """A request that names a token by `sha256:` and its hash."""

    hash: str


class Called(Struct, frozen=True):
    """The reply to `call`."""

    run: str
    is_repeat: bool = False
    """Whether an earlier call started the run."""
    earlier_error: Failure | None = None
    """If this run takes the place of one that failed, why that one failed."""


class Upgrading(Struct, frozen=True):
    """The reply to `upgrade`. The run has moved once `show` gives this `revision`."""

    run: str
    revision: str
    is_repeat: bool = False
    """Whether the run is on that revision already, or an earlier request is taking it there."""
    restarted: tuple[str, ...] = ()
    """The waiting steps that start again, and so replace their tasks."""


class OfferList(Struct, frozen=True):
    """The reply to `offers`. `warnings` are for the operator, and say why something is not as they may expect."""

    offers: list[Offer]
    warnings: list[str] = []


class Compiled(Struct, frozen=True):
    """The reply to `check`. `ir` is None if the spec has errors."""

    report: CheckReport
    ir: IR | None


class Details(Struct, frozen=True, kw_only=True):
    """The reply to `details`: everything that the console shows of one run."""

    view: Run
    summary: RunSummary
    ir: IR | None
    erased_by: str | None
    inputs: dict[str, Json]
    artifacts: dict[str, Json]
    """The artifacts of the run's own thread. Those of fan-out items are left out."""
    statuses: dict[str, str]
    """The status of each step, keyed by step name, including the steps that the compiler added."""
    timeline: list[TimelineEntry]
    audit: AuditReport | None
    acts: list[str]
    """Which of `cancel`, `rollback`, `resume` and `signal` would change the run if the caller asked for them."""
    redacted: bool = False
    timeline_pages: int = 1


class ModelCalls(Struct, frozen=True):
    """The reply to `prompts`."""

    prompts: list[Exchange]


class RunList(Struct, frozen=True):
    """The reply to `runs`."""

    runs: list[ListedRun]


class Reindexed(Struct, frozen=True):
    """The reply to `reindex`: how many of the runs have labels."""

    labelled: int


class ScheduleList(Struct, frozen=True):
    """The reply to `schedules`."""

    schedules: list[ScheduleView]


class PeopleList(Struct, frozen=True):
    """The reply to `people`."""

    people: list[PersonView]


class TaskList(Struct, frozen=True):
    """The reply to `tasks`."""

    tasks: list[Task]


class ExportLines(Struct, frozen=True):
    """The reply to `journal`. Each item of `journal` is the JSON of one `Line` of `journal/export.py`."""

    run: str
    journal: list[Raw]


class Attestation(Struct, frozen=True):
    """The reply to `attestation`, which holds a DSSE envelope."""

    attestation: dict[str, Json]


class PublicKeys(Struct, frozen=True):
    """The reply to `key`: the newest public key, and every key that has been in use, oldest first. All are PEM."""

    key: str
    keys: list[str] = []


RequestT = TypeVar("RequestT", bound=Request)
ReplyT = TypeVar("ReplyT", bound=Struct)


@dataclass(frozen=True)
class Verb(Generic[RequestT, ReplyT]):
    """One operation that a principal can ask of the gateway."""

    name: str
    request: type[RequestT]
    reply: type[ReplyT]
    summary: str

    def read(self, body: object) -> RequestT:
        """Validates a request's plain body, and returns it typed. Raises `invalid_request`."""
        try:
            return msgspec.convert(body, self.request)
        except (msgspec.ValidationError, UnicodeError) as error:
            fields = ", ".join(self.request.__struct_fields__)
            raise InterlockError("invalid_request", f"{error!s:.300}; this request takes {fields}") from None


def body_of(request: Request) -> dict[str, Json]:
    """Returns a request's plain body. Defaults are left out, since an older gateway refuses fields that it lacks."""
    defaults = _defaults(type(request))
    return {name: value for name, default in defaults if (value := getattr(request, name)) is not default}


@cache
def _defaults(kind: type[Request]) -> list[tuple[str, object]]:
    return [(field.name, field.default) for field in msgspec.structs.fields(kind)]


SUBMIT = Verb("submit", Submit, RunSummary, "Starts a run of a spec, or of a published workflow.")
RUN = Verb("run", Submit, RunSummary, "Starts a run. This is another name for `submit`.")
CALL = Verb("call", Call, Called, "Runs one read, effect or named workflow, or finds the run of the same call.")
OFFERS = Verb("offers", Request, OfferList, "Lists what policy could let the caller `call`.")
CHECK = Verb("check", AboutSpec, Compiled, "Compiles a spec without running it, and reports its problems.")
DESCRIBE = Verb("describe", AboutWorkflow, Compiled, "Compiles the spec that a workflow's name refers to.")
WORKFLOWS = Verb("workflows", Request, WorkflowList, "Lists the named workflows that the caller could run.")
PUBLISH = Verb("publish", AboutSpec, Publication, "Stores a spec, so that it can be run by its workflow's name.")
STATUS = Verb("status", AboutRun, RunSummary, "Returns a run's status, without any of its values.")
SHOW = Verb("show", AboutRun, Run, "Returns a run's steps, effects, open tasks and output.")
DETAILS = Verb("details", Inspect, Details, "Returns a run with its IR, values, timeline and audit.")
PROMPTS = Verb("prompts", AboutRun, ModelCalls, "Returns each of a run's model calls, as sent and answered.")
RUNS = Verb("runs", ListRuns, RunList, "Lists the runs that the caller may see, most recently changed first.")
REINDEX = Verb("reindex", Reindex, Reindexed, "Indexes the labels of runs that an earlier release stored.")
SCHEDULES = Verb("schedules", Request, ScheduleList, "Lists the schedules that the caller may see.")
PAUSE_SCHEDULE = Verb("pause_schedule", AboutSchedule, ScheduleView, "Stops a schedule from starting runs.")
RESUME_SCHEDULE = Verb("resume_schedule", AboutSchedule, ScheduleView, "Lets a paused schedule start runs again.")
RUN_SCHEDULE = Verb("run_schedule", RunSchedule, RunSummary, "Starts a schedule's run now.")
PEOPLE = Verb(
    "people", Request, PeopleList, "Lists the principals, with their roles from the settings and the provider."
)
REVOKE_PERSON = Verb("revoke_person", RevokePerson, PersonView, "Ends a principal's sessions and provider roles.")
TASKS = Verb("tasks", ListTasks, TaskList, "Lists the open tasks of the runs that the caller may see.")
INBOX = Verb("inbox", ListInbox, Inbox, "Lists open tasks in brief, the caller's own first, searched and sorted.")
TASK = Verb("task", AboutTask, TaskDetails, "Returns one task, open or closed, with why it was asked and its outcome.")
APPROVE = Verb("approve", Approve, Run, "Approves exactly what a task shows.")
REJECT = Verb("reject", Reject, Run, "Rejects a task.")
ANSWER = Verb("answer", Answer, Run, "Supplies the value that a question or a review asks for.")
AMEND = Verb("amend", Amend, Run, "Changes arguments of an effect that awaits approval, within its spec's bounds.")
RESOLVE = Verb("resolve", Resolve, Run, "Says whether an effect with an unknown outcome was applied.")
SIGNAL = Verb("signal", Signal, Run, "Sends a run a signal, which is kept until a step waits for it.")
CANCEL = Verb("cancel", Cancel, Run, "Stops a run, and with `rollback` undoes its effects.")
RESUME = Verb("resume", Resume, Run, "Continues an interrupted run, or retries a failed run's step.")
UPGRADE = Verb("upgrade", Upgrade, Upgrading, "Moves a waiting or failed run to a new revision of its workflow.")
ERASE = Verb("erase", AboutRun, Run, "Destroys an ended run's data key, so that its values cannot be read.")
JOURNAL = Verb("journal", Export, ExportLines, "Exports a run's records, with the ledgers and blobs that they name.")
ATTESTATION = Verb("attestation", AboutRun, Attestation, "Returns an ended run's signed attestation.")
KEY = Verb("key", Request, PublicKeys, "Returns the public keys that verify attestations.")
TOKEN = Verb("token", ChangeToken, TokenChange, "Issues an API token for a principal, or revokes its tokens.")
TOKENS = Verb("tokens", Request, TokenList, "Lists the API tokens, without their secrets.")
VERIFY_TOKEN = Verb("verify_token", VerifyToken, TokenView, "Says whom a token acts as, if it is valid now.")
AUDIT = Verb("audit", Audit, AuditReport, "Checks a run's records against its attestation.")

VERBS: dict[str, Verb[Any, Any]] = {each.name: each for each in list(globals().values()) if isinstance(each, Verb)}
"""Every verb above, by name."""
