"""CEL evaluation. Everything that goes in or comes out is a storable JSON value."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any

import msgspec
from cel_expr_python import cel
from cel_expr_python.ext import ext_lists, ext_math, ext_optional, ext_strings

from interlock.contracts.cel import ir_version, notes, operations, rewriting, syntax
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json, why_unstorable

Scope = Mapping[str, Json]

_WATCHER: ContextVar[Callable[[str, Scope], None] | None] = ContextVar("watcher", default=None)
_ADVICE = {
    "Iteration budget exceeded": "it took more than 10,000 iterations (a nested scan gets there at 100 items); "
    "move this work into a tool",
    "Expression recursion limit exceeded": "it is nested or chained more than 32 deep; "
    "split it with a set step, or use sum([...])",
    "Unimplemented type": "the result is an optional; finish it with .orValue(...)",
}
_ALIASES = {"loop": syntax.LOOP_ALIAS, "substring": syntax.SUBSTRING_ALIAS}
_ALIASED = re.compile(rf"{syntax.STRING_LITERAL}|//[^\n]*|(?<![\w.])(?<!\.\?)loop\b|\bsubstring(?=\s*\()", re.DOTALL)
# The library crashes the process when it hands Python an optional in a mapping, or in a function's argument.
_MAY_MAKE_OPTIONALS = re.compile(r"\?|optional|first|last")
_PYTHON_FUNCTIONS = ("sum", "merge", "sorted_keys", rewriting.FUNCTION)
_CONVERSION = re.compile(
    rf"{syntax.STRING_LITERAL}|//[^\n]*|(?<![\w.])(?P<name>timestamp|duration)(?=\s*\()", re.DOTALL
)
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u205f\u3000\ufeff]")
_MIXED_NUMBERS = re.compile(r"\((int(64)?, double|double, int(64)?)\)")


class ExpressionError(InterlockError):
    """`offset` is where in the source the fault lies, if it is known."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__("expression_error", message)
        self.offset = offset


def _sum(items: list[Any]) -> int | float:
    if not all(isinstance(item, int | float) and not isinstance(item, bool) for item in items):
        raise TypeError("sum() takes a list of numbers")
    total: int | float = sum(items)
    if reason := why_unstorable(total):
        raise OverflowError(f"the sum {reason}")
    return total


def _substring(text: str, start: int, end: int | None = None) -> str:
    if not 0 <= start <= (len(text) if end is None else end) <= len(text):
        raise ValueError("substring() was given a range that is not within the text")
    return text[start:end]


@lru_cache(maxsize=4096)
def _operation(text: str) -> notes.Operation:
    return msgspec.json.decode(text, type=notes.Operation)


def _by_value(operation: str, values: list[Any]) -> Any:
    return operations.apply(_operation(operation), values)


def _conversion(name: str, result: cel.Type, from_text: Callable[[str], Any]) -> cel.FunctionDecl:
    """Stands in for `timestamp()` or `duration()`, and reads more kinds of text than they do."""

    def from_other(value: Any) -> Any:
        return datetime.fromtimestamp(value, UTC) if isinstance(value, int) else value

    others = [result, cel.Type.INT] if name == "timestamp" else [result]
    return cel.FunctionDecl(
        f"_{name}_",
        [
            cel.Overload(f"{name}_of_text", result, [cel.Type.STRING], impl=from_text),
            *(cel.Overload(f"{name}_of_{each.name()}", result, [each], impl=from_other) for each in others),
        ],
    )


def environment(names: Iterable[str] = ()) -> cel.Env:
    """An environment in which `names` are declared, for type checking. It takes 3 ms to make."""
    anything = cel.Type.DYN
    items, mapping = cel.Type.List(anything), cel.Type.Map(anything, anything)
    overloads = {
        "sum": cel.Overload("sum_list", anything, [items], impl=_sum),
        "merge": cel.Overload("merge_maps", mapping, [mapping, mapping], impl=lambda first, second: first | second),
        "sorted_keys": cel.Overload("sorted_keys_map", items, [mapping], impl=sorted),
    }
    text, number = cel.Type.STRING, cel.Type.INT
    overloads["from_minor"] = cel.Overload("from_minor_int", anything, [number, number], impl=operations.from_minor)
    overloads[rewriting.FUNCTION] = cel.Overload("by_value", anything, [text, items], impl=_by_value)
    to_minor = [
        cel.Overload(f"to_minor_{amount.name()}", number, [amount, number], impl=operations.to_minor)
        for amount in (text, number, cel.Type.DOUBLE)
    ]
    round_decimal = [
        cel.Overload(f"round_decimal_{amount.name()}", anything, [amount, number], impl=operations.round_decimal)
        for amount in (text, number, cel.Type.DOUBLE)
    ]
    substring = [
        cel.Overload(f"substring_{n}", text, [text, *[number] * n], is_member=True, impl=_substring) for n in (1, 2)
    ]
    return cel.NewEnv(
        variables=dict.fromkeys((syntax.LOOP_ALIAS if name == "loop" else name for name in names), anything),
        extensions=[ext_strings.ExtStrings(), ext_lists.ExtLists(), ext_math.ExtMath(), ext_optional.ExtOptional()],
        functions=[
            cel.FunctionDecl(syntax.SUBSTRING_ALIAS, substring),
            cel.FunctionDecl("to_minor", to_minor),
            cel.FunctionDecl("round_decimal", round_decimal),
            _conversion("timestamp", cel.Type.TIMESTAMP, operations.to_timestamp),
            _conversion("duration", cel.Type.DURATION, operations.to_duration),
            *(cel.FunctionDecl(name, [overload]) for name, overload in overloads.items()),
        ],
    )


@cache
def _shared_environment() -> cel.Env:
    return environment()


def _explain(raw: str) -> str:
    for sign, advice in _ADVICE.items():
        if sign in raw:
            return advice
    message = re.sub(r"^([A-Z_]+: )+(<input>:-?\d+:-?\d+: )?| \[[A-Z_]+\]$", "", raw.partition("\n")[0])
    message = re.sub(r'Key not found in map : "?(.*?)"?$', r"there is no field '\1'", message)
    message = message.replace(" (in container '')", "").replace(syntax.LOOP_ALIAS, "loop")
    message = message.replace(syntax.SUBSTRING_ALIAS, "substring")
    message = message.replace("_timestamp_", "timestamp").replace("_duration_", "duration")
    if _MIXED_NUMBERS.search(message):
        message += "; CEL does not mix whole and decimal numbers, so convert one with double() or int()"
    return message


def _compile(env: cel.Env, source: str, check: bool) -> cel.Expression:
    if "loop" in source or "substring" in source:
        source = _ALIASED.sub(lambda match: _ALIASES.get(match[0], match[0]), source)
    try:
        return env.compile(source, disable_check=not check)
    except (RuntimeError, UnicodeDecodeError) as error:
        # CEL can cut a character in two when it quotes the source.
        said = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)
        offset = None
        if at := re.search(r"<input>:(\d+):(\d+):", said):
            offset = sum(len(line) + 1 for line in source.split("\n")[: int(at[1]) - 1]) + int(at[2]) - 1
        if offset is not None and (odd := _ODD_SPACE.match(source, max(offset, 0))):
            name = unicodedata.name(odd[0]).lower()
            raise ExpressionError(
                f"it holds a {name} (U+{ord(odd[0]):04X}); type a plain space there", offset
            ) from None
        raise ExpressionError(_explain(said), offset) from None


def type_check(env: cel.Env, source: str) -> str:
    """The name of the expression's type. Raises for an unknown function, or one applied to the wrong types."""
    try:
        return str(_compile(env, source, check=True).return_type().name())
    except RuntimeError as error:
        raise ExpressionError(_explain(str(error))) from None


@lru_cache(maxsize=65_536)
def _program(source: str, lenient: bool = False) -> cel.Expression:
    """With `lenient`, `timestamp()` and `duration()` are ours."""
    source, note = notes.detach(source)
    if note.by_value:
        try:
            source = rewriting.rewritten(source, note.by_value)
        except LookupError:
            raise ExpressionError("a comment that starts with //interlock: is the compiler's; remove it") from None
    if lenient:
        source = _CONVERSION.sub(lambda match: f"_{match[0]}_" if match["name"] else match[0], source)
    program = _compile(_shared_environment(), source, check=False)
    if _MAY_MAKE_OPTIONALS.search(source):
        nodes = list(syntax.walk(syntax.decode(program.serialize())))
        # Once inside another value, an optional can reach the function through any macro's variable.
        stored = any(map(syntax.stores_optional, nodes))
        for node in nodes:
            is_ours = node.kind == "call" and node.name in _PYTHON_FUNCTIONS
            if is_ours and (stored or any(map(syntax.holds_optional, node.children))):
                what = "an operation on decimals or times" if node.name == rewriting.FUNCTION else f"{node.name}()"
                raise ExpressionError(f"{what} cannot take an optional; finish it with .orValue(...)", node.offset)
    return program


def require_runnable(source: str) -> None:
    """Raises if the expression, with its note, cannot be compiled."""
    _program(source)


def parse(source: str) -> syntax.Node:
    """The tree of what the author wrote."""
    return syntax.decode(_program(notes.detach(source)[0]).serialize())


@lru_cache(maxsize=4096)
def names_in(source: str) -> frozenset[str]:
    return frozenset(syntax.free_names(parse(source)))


@contextmanager
def watched(watcher: Callable[[str, Scope], None]) -> Iterator[None]:
    """Shows the watcher each evaluation by this task, and by the tasks that it starts."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def evaluate(source: str, scope: Scope) -> Json:
    if watcher := _WATCHER.get():
        watcher(source, scope)
    if "loop" in source and "loop" in scope:
        scope = {**scope, syntax.LOOP_ALIAS: scope["loop"]}
    try:
        # CEL would only copy it there and back.
        if source in scope and source in names_in(source):
            return msgspec.to_builtins(scope[source], order="sorted")
        result = _program(source).eval(data=scope)
        # CEL's own conversions go first: they are faster, and keep nanoseconds.
        if result.type() == cel.Type.ERROR and _may_be_lenient(source):
            result = _program(source, lenient=True).eval(data=scope)
        # CEL returns most faults as values, which `plain_value` would turn into ordinary strings.
        if result.type() == cel.Type.ERROR:
            raise RuntimeError(result.plain_value())
        return _to_json(_unwrapped(result) if _MAY_MAKE_OPTIONALS.search(source) else result.plain_value())
    except (RuntimeError, SystemError, ValueError, OverflowError) as error:
        reason = _explain(str(error.__cause__ or error))
        raise ExpressionError(f"cannot evaluate `{notes.written(source)}`: {reason}") from None


def _may_be_lenient(source: str) -> bool:
    return not ir_version.is_first() and any(match["name"] for match in _CONVERSION.finditer(source))


def holds(condition: str, scope: Scope) -> bool:
    value = evaluate(condition, scope)
    if not isinstance(value, bool):
        raise ExpressionError(f"the condition `{notes.written(condition)}` is neither true nor false")
    return value


def _unwrapped(result: Any) -> object:
    """Slower than `plain_value`, but raises for an optional."""
    value = result.value()
    if isinstance(value, dict):
        return {key: _unwrapped(child) for key, child in value.items()}
    return [_unwrapped(item) for item in value] if isinstance(value, list) else value


def _to_json(value: object) -> Json:
    if isinstance(value, dict):
        if not all(isinstance(key, str) and not why_unstorable(key) for key in value):
            raise ValueError("a map's keys must be text")
        # Map order differs between processes, and replay compares what was computed.
        return {key: _to_json(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_to_json(item) for item in value]
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    if reason := why_unstorable(value):
        raise ValueError(f"the result {reason}")
    return value
