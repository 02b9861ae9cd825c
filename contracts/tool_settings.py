"""The entries of `tools` in `interlock.yaml`."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from interlock.contracts.cel import expressions, templates
from interlock.contracts.cel.syntax import BUILT_IN_NAMES
from interlock.contracts.errors import InvalidValue, did_you_mean
from interlock.contracts.json_schema import schemas
from interlock.contracts.names import is_capability
from interlock.contracts.validation import Condition, Model, Names, Seconds, name_as_shorthand
from interlock.contracts.values import MAX_VALUE_BYTES, Json

PLACEHOLDER = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)\}")
HEADER_VALUE = re.compile(r"[!-~]+( +[!-~]+)*")
_OUR_HEADERS = frozenset({"host", "content-length", "transfer-encoding", "connection", "idempotency-key"})
_KEY_OPTIONS = ("key_prefix", "key_header", "key_quoted", "key_field")
_EFFECT_OPTIONS = (
    "settles_within",
    "idempotent_for",
    "reconcile",
    "rollback",
    "errors_mean_not_applied",
    *_KEY_OPTIONS,
)
_OUTCOMES = {"effect": ("applied", "not_applied", "unknown"), "read": ("succeeded", "not_found", "failed")}


def _capability(name: str) -> str:
    if not is_capability(name):
        raise InvalidValue(f"{name!r} cannot name a capability", "use letters, digits, '_' and '-', joined by dots")
    return name


def _variable(name: str) -> str:
    # The message does not quote the name, since the likely mistake is to have written the secret itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InvalidValue("this is not the name of an environment variable", "write its name, not its value")
    return name


def _schema(schema: Json) -> Json:
    if problem := schemas.schema_problem(schema):
        raise ValueError(f"this is not a usable schema: {problem[1]}")
    return schema


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError(f"{name!r} is not a header's name")
    if name.lower() in _OUR_HEADERS:
        raise InvalidValue(f"Interlock sets the {name} header itself", "remove it")
    return name


def _header_value(value: str) -> str:
    if not HEADER_VALUE.fullmatch(value):
        raise ValueError("a header's value must be one line of printable ASCII")
    return value


def _key_prefix(prefix: str) -> str:
    if len(prefix) > 64 or not prefix.isprintable() or "${" in prefix:
        hint = 'write one such as "refund:"'
        raise InvalidValue("a key_prefix is fixed text of at most 64 printable characters", hint)
    if prefix.startswith("undo:"):
        raise InvalidValue("rollbacks are sent under keys that start with 'undo:'", "choose another key_prefix")
    return prefix


def _key_header(name: object) -> object:
    if name is None or isinstance(name, bool):
        raise InvalidValue("key_header must be a header's name, or none", "write `none` to send no header")
    if not isinstance(name, str) or name.lower() == "idempotency-key":
        return name
    if name.lower() in ("content-type", *_OUR_HEADERS):
        raise InvalidValue(f"the {name} header cannot carry the key", "name the header that the provider documents")
    return "none" if name.lower() == "none" else _header_name(name)


def _key_field(path: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", path):
        raise InvalidValue("a key_field is names joined by dots", "write one such as metadata.interlock_key")
    return path


def is_proxy_url(url: str) -> bool:
    """Whether the text is `http://` or `https://`, an optional login, a host and an optional port."""
    try:
        parts = urlsplit(url)
        is_reachable = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_reachable and bool(re.fullmatch(r"https?://[^/?#]+/?", url) and re.fullmatch("[!-~]+", url))


def _proxy(url: str) -> str:
    if "@" in url:
        raise InvalidValue("the proxy's URL holds a login", "put the URL in a variable, and name that in proxy_env")
    if not is_proxy_url(url):
        raise InvalidValue("this is not the URL of an HTTP proxy", "write http://HOST:PORT or https://HOST:PORT")
    return url


def _url(url: str) -> str:
    parts = urlsplit(url)
    if re.search("[{}]", parts.netloc + PLACEHOLDER.sub("", parts.path) + parts.query):
        raise ValueError("a placeholder is written {name}, and only in the URL's path")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("the URL must start with http:// or https:// and a host")
    if "@" in parts.netloc:
        raise InvalidValue("the URL holds a login", "use bearer_env or headers_env")
    if re.search(r"[\x00-\x20\x7f#]", url):
        raise InvalidValue("the URL holds a space, a control character or '#'", "percent-encode it")
    return url


def _expressions_in(template: Json) -> Iterator[str]:
    for _, text in templates.strings_in(template):
        yield from (part.source for part in templates.split(text) if isinstance(part, templates.Hole))


def _reading(*variables: str) -> AfterValidator:
    """A validator for a template whose expressions may read only `variables`."""

    def check(template: Json) -> Json:
        try:
            for source in _expressions_in(template):
                _check_expression(source, variables)
        except expressions.ExpressionError as error:
            raise InvalidValue(error.problem, error.hint) from None
        return template

    return AfterValidator(check)


def _check_expression(source: str, variables: tuple[str, ...], noun: str = "template") -> None:
    if unknown := sorted(expressions.names_in(source) - set(variables) - BUILT_IN_NAMES):
        hint = did_you_mean(unknown[0], variables) or f"it reads {', '.join(variables)}"
        raise InvalidValue(f"this {noun} cannot read {unknown[0]!r}", f"{hint}")
    try:
        expressions.type_check(expressions.environment(variables), source)
    except expressions.ExpressionError as error:
        # CEL's checker refuses `found ? 'text' : null`, but the expression evaluates correctly, and a receipt template
        # needs it to say "not found".
        if not error.is_about_null:
            raise


CapabilityName = Annotated[str, AfterValidator(_capability)]
Variable = Annotated[str, AfterValidator(_variable)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
Schema = Annotated[Json, AfterValidator(_schema)]
Url = Annotated[str, AfterValidator(_url)]
ListStyle = Literal["indexed", "brackets", "repeated"]


class Reconcile(Model):
    """How to find out whether an effect was applied: a read to call, and a template that gives the receipt or null."""

    call: CapabilityName
    arguments: Annotated[dict[str, Json], _reading("args", "key")] = Field(default_factory=dict, alias="with")
    receipt: Annotated[Json, _reading("result", "args", "key")]

    @property
    def reads_key(self) -> bool:
        """Whether the look-up goes by the effect's key."""
        return any("key" in expressions.names_in(source) for source in _expressions_in([self.arguments, self.receipt]))

    @model_validator(mode="after")
    def _can_find(self) -> Self:
        if self.receipt is None:
            raise InvalidValue("a receipt of null would never find the effect", "write a template over result")
        return self


class Rollback(Model):
    """How to undo an effect: the capability to call, and its arguments."""

    call: CapabilityName
    arguments: Annotated[dict[str, Json], _reading("args", "key", "receipt")] = Field(
        default_factory=dict, alias="with"
    )


class Outcomes(Model):
    """Conditions that say what a reply means. The first three are for an effect, and the others for a read."""

    applied: Condition | None = None
    not_applied: Condition | None = None
    unknown: Condition | None = None
    succeeded: Condition | None = None
    not_found: Condition | None = None
    failed: Condition | None = None

    @property
    def conditions(self) -> dict[str, str]:
        return {name: condition for name, condition in self if condition is not None}


class RemoteTool(Model):
    """What the operator declares about an HTTP or MCP tool. A server's own claims never set these fields."""

    name: CapabilityName
    description: str = ""
    authoritative: bool = False
    untrusted: bool | list[str] | None = None
    result: Schema = None
    settles_within: Seconds | None = None
    idempotent_for: Seconds | None = None
    reconcile: Reconcile | None = None
    rollback: Rollback | None = None
    key_prefix: Annotated[str, AfterValidator(_key_prefix)] = ""
    outcomes: Outcomes = Field(default_factory=Outcomes)

    def require_sound_outcomes(self, kind: str, *variables: str) -> None:
        for name, condition in self.outcomes.conditions.items():
            if name not in _OUTCOMES[kind]:
                raise InvalidValue(f"{self.name} has no outcome {name}", f"{kind}s have {', '.join(_OUTCOMES[kind])}")
            if "${" in condition:
                raise InvalidValue(f"outcomes.{name} of {self.name} is already an expression", "remove '${' and '}'")
            try:
                _check_expression(condition, variables, f"{name} condition of {self.name}")
            except expressions.ExpressionError as error:
                raise InvalidValue(f"outcomes.{name} of {self.name}: {error.problem}", error.hint) from None

    def require_read(self) -> None:
        if option := next((each for each in _EFFECT_OPTIONS if each in self.model_fields_set), None):
            raise InvalidValue(f"{self.name} is a read, and {option} is for effects", "remove it")


class Headers(Model):
    """The HTTP headers to send. `headers_env` and `bearer_env` name environment variables that hold secrets."""

    headers: dict[HeaderName, Annotated[str, AfterValidator(_header_value)]] = Field(default_factory=dict)
    headers_env: dict[HeaderName, Variable] = Field(default_factory=dict)
    bearer_env: Variable | None = None

    @property
    def header_names(self) -> list[str]:
        return [name.lower() for name in (*self.headers, *self.headers_env, *["authorization"] * bool(self.bearer_env))]

    @model_validator(mode="after")
    def _each_header_once(self) -> Self:
        if twice := _repeated(self.header_names):
            raise InvalidValue(f"the {twice} header is set twice", "keep one")
        return self


class Proxy(Model):
    """The proxy to connect through. `proxy_env` names a variable that holds its URL, which may then have a login."""

    proxy: Annotated[str, AfterValidator(_proxy)] | None = None
    proxy_env: Variable | None = None

    @property
    def has_proxy(self) -> bool:
        return bool(self.proxy or self.proxy_env)

    @model_validator(mode="after")
    def _one_proxy(self) -> Self:
        if self.proxy and self.proxy_env:
            raise InvalidValue("proxy and proxy_env are both set", "keep one")
        return self


class HttpSource(RemoteTool, Headers, Proxy):
    """A tool that is one HTTP endpoint."""

    kind: Literal["read", "effect"]
    url: Url
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    arguments: Schema = None
    max_response_bytes: int = Field(default=MAX_VALUE_BYTES // 4, ge=1, le=MAX_VALUE_BYTES)
    encoding: Literal["json", "form"] = "json"
    form_lists: ListStyle = "indexed"
    key_header: Annotated[str, BeforeValidator(_key_header)] = "Idempotency-Key"
    key_quoted: bool = False
    key_field: Annotated[str, AfterValidator(_key_field)] | None = None
    # A request that crosses the server's closing of an idle connection has an unknown outcome. So the default is well
    # under the shortest idle timeouts in common use, such as gunicorn's two seconds.
    keep_alive: Seconds = 1.0

    @property
    def uses_query(self) -> bool:
        """Whether the arguments go in the URL's query, and not in a body."""
        return self.method in ("GET", "DELETE")

    @property
    def path_names(self) -> list[str]:
        """The names of the placeholders in the URL's path."""
        return list(dict.fromkeys(PLACEHOLDER.findall(self.url)))

    @property
    def fixed_query_names(self) -> set[str]:
        return {name for name, _ in parse_qsl(urlsplit(self.url).query, keep_blank_values=True)}

    @property
    def has_key_header(self) -> bool:
        return self.kind == "effect" and self.key_header != "none"

    @property
    def key_path(self) -> list[str]:
        """The names that lead to `key_field`, or an empty list."""
        return self.key_field.split(".") if self.key_field else []

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "read":
            self.require_read()
        self.require_sound_outcomes(self.kind, "status", "body")
        return self

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if "form_lists" in self.model_fields_set and self.encoding != "form":
            raise InvalidValue(f"{self.name} has form_lists, and sends no form", "add `encoding: form`")
        if self.key_quoted and not self.has_key_header:
            raise InvalidValue(f"{self.name} has key_quoted, and no key_header to quote", "remove key_quoted")
        if self.has_key_header and self.key_header.lower() in self.header_names:
            raise InvalidValue(f"the {self.key_header} header is set twice", "keep it only as key_header")
        if self.key_path and self.key_path[0] in (*self.path_names, *self.fixed_query_names):
            raise InvalidValue(f"the URL of {self.name} already sets {self.key_path[0]}", "choose another key_field")
        if len(self.key_path) > 1 and self.uses_query and self.encoding != "form":
            problem = f"{self.method} puts key_field in the query, where only a form can nest"
            raise InvalidValue(problem, "add `encoding: form`, or use a name with no dot")
        return self


class McpTool(RemoteTool):
    """One tool of an MCP server."""

    name: str
    errors_mean_not_applied: bool = False


McpEntry = Annotated[McpTool, name_as_shorthand(McpTool)]


class McpSource(Headers, Proxy):
    """An MCP server, started by `command` or reached at `url`, and which of its tools are reads or effects."""

    name: CapabilityName
    command: Annotated[Names, Field(min_length=1)] | None = None
    env: list[Variable] = Field(default_factory=list)
    url: Url | None = None
    reads: list[McpEntry] = Field(default_factory=list)
    effects: list[McpEntry] = Field(default_factory=list)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError(f"the MCP server {self.name} needs exactly one of command and url")
        if self.url and (self.env or PLACEHOLDER.search(self.url)):
            hint = "use bearer_env or headers_env"
            raise InvalidValue("an MCP server at a url takes no env and no placeholders", hint)
        if self.command and self.header_names:
            raise InvalidValue("an MCP server that is a command takes no headers", "name its variables in env")
        if self.command and self.has_proxy:
            raise InvalidValue("an MCP server that is a command takes no proxy", "name its proxy variables in env")
        names = [_capability(f"{self.name}.{tool.name}") for tool in (*self.reads, *self.effects)]
        if not names:
            raise InvalidValue(f"the MCP server {self.name} offers nothing", "list its tools under reads or effects")
        if twice := _repeated(names):
            raise InvalidValue(f"{twice} is listed twice", "a tool is either a read or an effect")
        for tool in self.reads:
            tool.require_read()
            tool.require_sound_outcomes("read", "is_error", "body")
        for tool in self.effects:
            tool.require_sound_outcomes("effect", "is_error", "body")
        return self


class ToolSource(Model):
    """One source of tools: a Python file or module, an MCP server, or an HTTP endpoint."""

    python: str | None = None
    mcp: McpSource | None = None
    http: HttpSource | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.python, self.mcp, self.http)) != 1:
            raise InvalidValue("a tool source has exactly one of python, mcp and http", "start each with its own '-'")
        return self


def _repeated(names: list[str]) -> str | None:
    return next((name for index, name in enumerate(names) if name in names[:index]), None)
