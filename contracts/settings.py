"""The pydantic models of `interlock.yaml`, in which the operator lists the tools and says who may use them.

The docstring of each pydantic model is shown to users, as a description in `interlock schema`.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PrivateAttr, model_validator

from interlock.contracts.cel import expressions
from interlock.contracts.cel.syntax import BUILT_IN_NAMES, as_written
from interlock.contracts.effect_keys import KeyTemplate
from interlock.contracts.errors import InvalidValue, did_you_mean
from interlock.contracts.model_settings import ModelSource
from interlock.contracts.names import as_principal
from interlock.contracts.notices import ConsoleUrl, Subscriptions
from interlock.contracts.oidc_settings import Oidc
from interlock.contracts.principal_literals import require_lower_case
from interlock.contracts.schedules import LOCAL_PRINCIPAL, Schedules
from interlock.contracts.spec import CapabilityName
from interlock.contracts.task_options import Escalate
from interlock.contracts.throttles import Throttle
from interlock.contracts.tokens import Api
from interlock.contracts.tool_settings import ToolSource
from interlock.contracts.validation import Condition, Model, Names, PositiveSeconds, PrincipalName

RULE_VARIABLES = frozenset(
    {"principal", "roles", "workflow", "published", "workflow_owner"}
    | {"args", "preview", "key", "key_owner", "untrusted", "classification"}
)


def _rule_condition(source: str) -> str:
    try:
        if unknown := sorted(expressions.names_in(source) - RULE_VARIABLES - BUILT_IN_NAMES):
            hint = did_you_mean(unknown[0], RULE_VARIABLES) or f"a rule reads {', '.join(sorted(RULE_VARIABLES))}"
            raise InvalidValue(f"a rule cannot read {as_written(unknown[0])!r}", f"{hint}")
        expressions.type_check(expressions.environment(RULE_VARIABLES), source)
    except expressions.ExpressionError as error:
        raise InvalidValue(error.problem, error.hint) from None
    require_lower_case(source)
    return source


def _patterns(written: list[str]) -> list[str]:
    """Refuses a pattern that no capability's name could match, since its rule would silently never apply."""
    patterns = [part.strip() for each in written for part in each.split(",")]
    for pattern in patterns:
        if not re.fullmatch(r"[A-Za-z0-9_.*?\[\]!-]+", pattern):
            raise InvalidValue(f"{pattern!a} can match no capability", "write a name such as bank.pay, or bank.*")
    return patterns


Patterns = Annotated[Names, AfterValidator(_patterns)]
Roles = Annotated[Names, AfterValidator(lambda roles: [role.strip() for role in roles])]


class Rule(Model):
    """A policy rule. It allows, denies or requires approval for the capabilities that match its patterns."""

    name: str
    allow: Patterns = []
    deny: Patterns = []
    require_approval: Patterns = []
    roles: Roles | None = None
    when: Annotated[Condition, AfterValidator(_rule_condition)] | None = None
    approvers: Roles = []
    expires: PositiveSeconds | None = None
    count: int = Field(default=1, ge=1, le=100)
    """How many different people must approve."""
    separate: bool = False
    """Whether a person who gives this approval is barred from giving another for the same effect."""
    remind: PositiveSeconds | None = None
    escalate: Escalate | None = None

    @property
    def reads(self) -> frozenset[str]:
        """The variables that the rule's condition reads."""
        return frozenset() if self.when is None else expressions.names_in(self.when) & RULE_VARIABLES

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.allow or self.deny or self.require_approval):
            raise InvalidValue(f"the rule {self.name!r} does nothing", "give it allow, deny or require_approval")
        if bool(self.require_approval) != bool(self.approvers):
            raise InvalidValue(f"the rule {self.name!r} is incomplete", "require_approval and approvers go together")
        if not self.require_approval and (self.count > 1 or self.separate or self.remind or self.escalate):
            hint = "count, separate, remind and escalate need require_approval"
            raise InvalidValue(f"the rule {self.name!r} asks for no approval", hint)
        if self.escalate and self.expires and self.escalate.after >= self.expires:
            hint = "make `escalate.after` shorter than `expires`"
            raise InvalidValue(f"the tasks of the rule {self.name!r} expire before they are escalated", hint)
        return self


class Principal(Model):
    """A person or a service that may submit runs or decide tasks."""

    roles: Roles = []


def _listed_once(written: object) -> object:
    seen: dict[str, object] = {}
    for name in written if isinstance(written, dict) else ():
        if (principal := as_principal(name)) and seen.setdefault(principal, name) != name:
            raise InvalidValue(f"{seen[principal]} and {name} are one principal", "list the address once")
    return written


class Certificate(Model):
    """The paths of a TLS certificate and its private key."""

    cert: str
    key: str


class Tls(Model):
    """The files for a TLS connection to NATS: the authority to trust, and the client's certificate and key."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    handshake_first: bool = False
    """Whether TLS starts before the server's greeting, as a server with `handshake_first` requires."""


class Nats(Model):
    """How to connect to the NATS server."""

    logins: str | None = None
    """A folder with a file for each login: a password, NAME.nk or NAME.creds. Setting this field turns logins on."""
    creds: str | None = None
    """A creds file with which every process signs in."""
    nkey: str | None = None
    """A file with the seed of an nkey with which every process signs in."""
    max_bytes: ByteSize | None = Field(default=None, ge=64_000_000)
    """The space that a new journal's streams divide between them, such as 20GB."""
    tls: Tls | None = None
    server_tls: Certificate | None = None
    """The server's certificate, for the configuration that `nats-config` and `up` write."""
    monitor: str | None = None
    """The server's HTTP monitoring address, for `doctor`."""

    @model_validator(mode="after")
    def _one_way_to_sign_in(self) -> Self:
        if len(given := [name for name in ("logins", "creds", "nkey") if getattr(self, name)]) > 1:
            raise InvalidValue(f"{' and '.join(given)} are different ways to sign in", "keep one of them")
        return self


class Workers(Model):
    """How each worker process takes and handles messages."""

    concurrency: int = Field(default=64, ge=1, le=10_000)
    """How many messages a process handles concurrently, for each stage and capability."""
    lease: PositiveSeconds = 10.0
    """How long a dead worker's message waits before another worker takes it. A live worker keeps renewing its lease."""
    fuse: bool = True
    """Whether stages in one process call each other directly, and store a step as one record."""


class Settings(Model):
    """The settings of an Interlock project, written in interlock.yaml."""

    journal: str = ".interlock/journal.db"
    signing_key: str = ".interlock/signing-key.pem"
    encrypt: Literal["classified", "all"] = "classified"
    redact: Literal["console", "always"] = "console"
    """Whether secrets are hidden in the console alone, or in every reply and notice."""
    master_key_env: str | None = None
    """The environment variable that holds the secret which encrypts the runs' data keys."""
    fallback_master_key_env: str | None = None
    """The variable that holds a second master key during a rotation. It opens data keys, and encrypts none."""
    shards: int = Field(default=1, ge=1, le=64)
    """The number of shards. Like `replicas`, it is read only when a JetStream journal is created."""
    replicas: int = Field(default=1, ge=1, le=5)
    nats: Nats = Field(default_factory=Nats)
    workers: Workers = Field(default_factory=Workers)
    tools: list[ToolSource] = []
    models: dict[CapabilityName, ModelSource] = {}
    principals: Annotated[dict[PrincipalName, Principal], BeforeValidator(_listed_once)] = {}
    oidc: Oidc | None = None
    policy: list[Rule] = []
    workflows: Names = []
    """Folders of specs, which can then be called, run and scheduled by name."""
    effect_keys: dict[CapabilityName, KeyTemplate] = {}
    """For each effect, the template of its key when it is called through `interlock mcp` or `Client.effect`."""
    look_first: Names = []
    """The effects, by name or glob, that are looked up at their provider before every send, as after a restore."""
    throttle: list[Throttle] = []
    schedules: Schedules = {}
    api: Api = Field(default_factory=Api)
    notify: Subscriptions = []
    console_url: ConsoleUrl | None = None
    """The address at which people reach the console, for the links in notices."""
    _refresh: Callable[[], None] | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _roles_are_listed(self) -> Self:
        for rule in self.policy:
            for role in (*(rule.roles or ()), *rule.approvers):
                if "," in role and role not in self.known_roles:
                    raise InvalidValue(f"the rule {rule.name!r} names one role, {role!r}", f"write several as [{role}]")
        return self

    @property
    def on_nats(self) -> bool:
        return self.journal.startswith(("nats://", "tls://"))

    @property
    def default_principal(self) -> str:
        return next(iter(self.principals), LOCAL_PRINCIPAL)

    @property
    def provider_roles(self) -> set[str]:
        """The roles that the OpenID provider may grant. How many people hold one cannot be known."""
        return {role for roles in self.oidc.roles.map.values() for role in roles} if self.oidc else set()

    @property
    def known_roles(self) -> set[str]:
        """The roles that a principal has, or that the provider may grant."""
        return {role for principal in self.principals.values() for role in principal.roles} | self.provider_roles

    def follow_principals(self, changed: Callable[[], dict[str, Principal] | None]) -> None:
        """Has `refresh_principals` take what `changed` returns. Only this object follows: a copy keeps its own."""

        def refresh() -> None:
            if (listed := changed()) is not None:
                vars(self)["principals"] = listed

        self._refresh = refresh

    def refresh_principals(self) -> None:
        """Brings `principals` up to date with their file. No other setting changes while a process runs."""
        # This runs for every step, and pydantic's own look-up of a private attribute takes longer than the refresh.
        if refresh := (self.__pydantic_private__ or {}).get("_refresh"):
            refresh()

    def with_roles(self, roles: Mapping[str, Iterable[str]]) -> Self:
        """Returns settings in which these principals have exactly these roles."""
        given = {name: Principal(roles=list(dict.fromkeys(held))) for name, held in roles.items()}
        return self.model_copy(update={"principals": self.principals | given}) if given else self

    def holders_of(self, roles: Iterable[str]) -> set[str]:
        """The listed principals who have any of these roles."""
        wanted = set(roles)
        return {name for name, principal in self.principals.items() if not wanted.isdisjoint(principal.roles)}

    def standing_of(self, principal: str) -> tuple[str, ...] | None:
        """A principal's roles, or None if it is not listed. Whatever is cached for a principal depends on this."""
        return tuple(found.roles) if (found := self.principals.get(principal)) else None

    def roles_of(self, principal: str) -> list[str]:
        return self.principals[principal].roles if principal in self.principals else []
