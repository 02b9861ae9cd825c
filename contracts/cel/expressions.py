"""Compiles and evaluates CEL expressions. Every input and result is a storable JSON value."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import msgspec
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from interlock.contracts.cel import (
    chunking,
    costly,
    ir_version,
    large_values,
    limits,
    notes,
    operations,
    results,
    rewriting,
    shortcuts,
    syntax,
)
from interlock.contracts.cel.cost import Estimate
from interlock.contracts.cel.sizes import Size
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json, why_unstorable

Scope = Mapping[str, Json]

Watcher = Callable[[str, Scope], None]
_WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_open_watchers: list[Watcher] = []
"""The watchers of all asyncio tasks. Outside a dry run the list is empty, so `evaluate` skips reading `_WATCHER`."""
_EXPLANATIONS = {
    "Iteration budget exceeded": (
        "it took more than 10,000 iterations (a nested scan gets there at 100 items)",
        "move this work into a tool",
    ),
    "Expression recursion limit exceeded": (
        "it is nested or chained more than 32 deep",
        "split it with a set step, or use sum([...])",
    ),
    "Unimplemented type": ("the result is an optional", "finish it with .orValue(...)"),
}
_ERROR = cel.Type.ERROR
_ALIASES = {"loop": syntax.LOOP_ALIAS, "substring": syntax.SUBSTRING_ALIAS}
_ALIASED = re.compile(rf"{syntax.STRING_LITERAL}|//[^\n]*|(?<![\w.])(?<!\.\?)loop\b|\bsubstring(?=\s*\()", re.DOTALL)
_NOW = re.compile(rf"{syntax.STRING_LITERAL}|//[^\n]*|(?<![\w.])(?P<call>now *\( *\))", re.DOTALL)
# The CEL library crashes the process when it hands Python an optional value that is inside a mapping or a function's
# argument.
_MAY_MAKE_OPTIONALS = re.compile(r"\?|optional|first|last")
_PYTHON_FUNCTIONS = ("sum", "merge", "sorted_keys", rewriting.FUNCTION)
_CONVERSION = re.compile(
    rf"{syntax.STRING_LITERAL}|//[^\n]*|(?<![\w.])(?P<name>timestamp|duration)(?=\s*\()", re.DOTALL
)
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u205f\u3000\ufeff]")
_MIXED_NUMBERS = re.compile(r"\((int(64)?, double|double, int(64)?)\)")


_UNKNOWN_FUNCTION = re.compile(r"undeclared reference to '([\w.]+)'")
_TOO_STRICT = re.compile(
    r"overload for '(_\?_:_|_[=!<>]=_|_[<>]_|@in)'|'_[*-]_' applied to '\((dyn, string|string, dyn)\)"
)


class ExpressionError(InterlockError):
    """An expression does not compile or cannot be evaluated.

    `offset` is the fault's position in the expression's source, if known. The CEL library describes a fault only in
    words. `_translated` reads those words once, and sets the fields below.
    """

    unknown_function: str | None = None
    is_too_strict = False
    """Whether CEL's type checker refused operands that would evaluate correctly at run time."""
    is_about_null = False
    """Whether CEL found no overload for operands of which one is null."""
    is_odd_space = False
    """Whether the fault is a character that looks like a space."""

    def __init__(self, problem: str, offset: int | None = None, hint: str | None = None) -> None:
        super().__init__("expression_error", f"{problem}; {hint}" if hint else problem)
        self.problem, self.offset, self.hint = problem, offset, hint


class TooCostly(ExpressionError):
    """An expression was not evaluated, because it could take too much time or memory."""


def _sum(items: list[Any]) -> int | float:
    if not all(map(operations.is_number, items)):
        raise TypeError("sum() takes a list of numbers")
    total: int | float = sum(items)
    if reason := why_unstorable(total):
        raise OverflowError(f"the sum {reason}")
    return total


def _substring(text: str, start: int, end: int | None = None) -> str:
    if not 0 <= start <= (len(text) if end is None else end) <= len(text):
        raise ValueError("substring() was given a range that is not within the text")
    return text[start:end]


def _by_value(operation: str, operands: list[Any]) -> Any:
    return operations.apply(rewriting.decoded(operation), operands)


def _function(name: str, impl: Callable[..., Any], result: cel.Type, *signatures: list[cel.Type]) -> cel.FunctionDecl:
    is_method = name == syntax.SUBSTRING_ALIAS
    overloads = [cel.Overload(f"{name}_{n}", result, each, is_method, impl) for n, each in enumerate(signatures)]
    return cel.FunctionDecl(name, overloads)


def environment(names: Iterable[str] = ()) -> cel.Env:
    """Builds a CEL environment with Interlock's functions, and `names` declared for type checking. This takes 3 ms."""
    return _environment(names, [], [])


def _environment(names: Iterable[str], extensions: list[Any], functions: list[cel.FunctionDecl]) -> cel.Env:
    dyn, text, whole = cel.Type.DYN, cel.Type.STRING, cel.Type.INT
    time, duration = cel.Type.TIMESTAMP, cel.Type.DURATION
    items, mapping = cel.Type.List(dyn), cel.Type.Map(dyn, dyn)
    amount_and_places = [[amount, whole] for amount in (text, whole, cel.Type.DOUBLE)]
    return cel.NewEnv(
        variables=dict.fromkeys((syntax.LOOP_ALIAS if name == "loop" else name for name in names), dyn),
        extensions=[
            ext_strings.ExtStrings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            *extensions,
        ],
        functions=[
            *functions,
            _function("sum", _sum, dyn, [items]),
            _function("merge", lambda first, second: first | second, mapping, [mapping, mapping]),
            _function("sorted_keys", sorted, items, [mapping]),
            _function("to_minor", operations.to_minor, whole, *amount_and_places),
            _function("from_minor", operations.from_minor, dyn, [whole, whole]),
            _function("round_decimal", operations.round_decimal, dyn, *amount_and_places),
            _function("_timestamp_", operations.to_timestamp, time, [text], [time], [whole]),
            _function("_duration_", operations.to_duration, duration, [text], [duration]),
            _function(syntax.SUBSTRING_ALIAS, _substring, text, [text, whole], [text, whole, whole]),
            _function(rewriting.FUNCTION, _by_value, dyn, [text, items]),
        ],
    )


_shared_environment = cache(environment)


@cache
def _binding_environment() -> cel.Env:
    """The environment for `large_values` and `costly`. It is a separate one, so that no spec can use what it adds."""
    signatures = {large_values.FETCH: [cel.Type.STRING], **costly.SIGNATURES}
    functions = [cel.FunctionDecl(name, [cel.Overload(name, cel.Type.DYN, each)]) for name, each in signatures.items()]
    return _environment((), [ext_bindings.ExtBindings()], functions)


def _chunked(env: cel.Env, expression: cel.Expression) -> cel.Expression:
    return env.deserialize(chunking.chunked(expression.serialize()))


def _compile_with_bindings(source: str) -> cel.Expression | None:
    try:
        return _chunked(_binding_environment(), _compile(_binding_environment(), source, check=False))
    except ExpressionError:
        return None


_LARGE_VALUES = large_values.LargeValues(_binding_environment, _compile_with_bindings)


def _translated(raw: str, offset: int | None = None) -> ExpressionError:
    """Turns a message from the CEL library into an error that is worded for the spec's author."""
    for sign, (problem, advice) in _EXPLANATIONS.items():
        if sign in raw:
            return ExpressionError(problem, offset, advice)
    message = re.sub(r"^([A-Z_]+: )+(<input>:-?\d+:-?\d+: )?| \[[A-Z_]+\]$", "", raw.partition("\n")[0])
    message = re.sub(r'Key not found in map : "?(.*?)"?$', r"there is no field '\1'", message)
    message = message.replace(" (in container '')", "").replace(syntax.LOOP_ALIAS, "loop").replace(syntax.NOW, "now()")
    message = message.replace(syntax.SUBSTRING_ALIAS, "substring")
    message = message.replace("_timestamp_", "timestamp").replace("_duration_", "duration")
    hint = "CEL does not mix whole and decimal numbers, so convert one with double() or int()"
    error = ExpressionError(message, offset, hint if _MIXED_NUMBERS.search(message) else None)
    error.unknown_function = unknown[1] if (unknown := _UNKNOWN_FUNCTION.search(message)) else None
    error.is_too_strict = bool(_TOO_STRICT.search(message))
    error.is_about_null = "overload" in message and "null" in message
    return error


def _with_now(source: str, replacement: str) -> str:
    """Replaces each call of `now()`. A replacement that is no longer than the call moves no offset."""
    if "now" not in source:
        return source
    return _NOW.sub(lambda match: replacement.ljust(len(match[0])) if match["call"] else match[0], source)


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
            problem = f"it holds a {unicodedata.name(odd[0]).lower()} (U+{ord(odd[0]):04X})"
            refusal = ExpressionError(problem, offset, "type a plain space there")
            refusal.is_odd_space = True
            raise refusal from None
        raise _translated(said, offset) from None


def type_check(env: cel.Env, source: str) -> str:
    """Returns the name of the expression's type. Raises if a function is unknown, or is given the wrong types."""
    try:
        return str(_compile(env, _with_now(source, syntax.NOW), check=True).return_type().name())
    except RuntimeError as error:
        raise _translated(str(error)) from None


class _Program(NamedTuple):
    """A compiled expression, with what each evaluation needs to know about it."""

    expression: cel.Expression
    shortcut: shortcuts.Shortcut | None
    reading: large_values.Reading
    may_make_optionals: bool
    converts_times: bool
    """Whether the expression calls `timestamp()` or `duration()`."""
    limit: limits.Limit
    chunked: Callable[[], cel.Expression]
    """Returns the form of the expression that can build long lists."""
    costly: Callable[[], costly.Form]

    def run(self, scope: Scope) -> cel.Value:
        largest, sizes = _LARGE_VALUES.measure(self.reading, scope)
        if estimate := self.limit.if_cheap(largest):
            return self._run(scope, sizes, estimate)
        with limits.timed():
            size_of = cache(partial(_size_of, scope, sizes))
            return self.costly().run(scope, size_of, partial(self._run, scope, sizes))

    def _run(self, scope: Scope, sizes: dict[str, int], estimate: Estimate) -> cel.Value:
        if sizes and (result := _LARGE_VALUES.evaluate(self.reading, scope, sizes)) is not None:
            return result
        return (self.chunked() if estimate.builds_long_list else self.expression).eval(None, scope)


def _size_of(scope: Scope, sizes: Mapping[str, int], name: str) -> Size:
    name = syntax.LOOP_ALIAS if name == "loop" else name
    return _LARGE_VALUES.size_of(scope.get(name), sizes.get(name))


@lru_cache(maxsize=65_536)
def _program(source: str, lenient: bool = False) -> _Program:
    """Compiles an expression. With `lenient`, `timestamp()` and `duration()` accept more spellings than CEL's do."""
    may_make_optionals = bool(_MAY_MAKE_OPTIONALS.search(source))
    converts_times = any(match["name"] for match in _CONVERSION.finditer(source))
    source, note = notes.detach(source)
    if note.by_value:
        try:
            source = rewriting.rewritten(source, note.by_value)
        except LookupError:
            raise ExpressionError("only the compiler may write a //interlock: comment", hint="remove it") from None
    if lenient:
        source = _CONVERSION.sub(lambda match: f"_{match[0]}_" if match["name"] else match[0], source)
    source = _with_now(source, f"timestamp({syntax.NOW})")
    expression = _compile(_shared_environment(), source, check=False)
    tree = syntax.decode(expression.serialize())
    if _MAY_MAKE_OPTIONALS.search(source):
        nodes = list(syntax.walk(tree))
        # An optional that is stored in a list or a mapping can reach our functions through any macro's variable.
        stored = any(map(syntax.stores_optional, nodes))
        for node in nodes:
            is_ours = node.kind == "call" and node.name in _PYTHON_FUNCTIONS
            if is_ours and (stored or any(map(syntax.holds_optional, node.children))):
                what = "an operation on decimals or times" if node.name == rewriting.FUNCTION else f"{node.name}()"
                raise ExpressionError(f"{what} cannot take an optional", node.offset, "finish it with .orValue(...)")
    return _Program(
        expression,
        shortcuts.shortcut(tree),
        large_values.Reading.of(source, tree),
        may_make_optionals,
        converts_times,
        limits.Limit(tree),
        cache(partial(_chunked, _shared_environment(), expression)),
        cache(lambda: costly.Form(expression.serialize(), _binding_environment)),
    )


def require_runnable(source: str) -> None:
    """Raises if the expression, with its note, cannot be compiled."""
    _program(source)


def parse(source: str) -> syntax.Node:
    """Returns the syntax tree of the expression as its author wrote it, without the compiler's note."""
    return syntax.decode(_program(_with_now(notes.detach(source)[0], syntax.NOW)).expression.serialize())


@lru_cache(maxsize=4096)
def names_in(source: str) -> frozenset[str]:
    """The variables that the expression reads."""
    return frozenset(syntax.free_names(parse(source)))


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Calls `watcher` with the source and scope of each evaluation in this asyncio task and its child tasks."""
    token = _WATCHER.set(watcher)
    _open_watchers.append(watcher)
    try:
        yield
    finally:
        _open_watchers.remove(watcher)
        _WATCHER.reset(token)


def evaluate(source: str, scope: Scope) -> Json:
    """Returns the value of an expression, given the variables in `scope`. Raises `ExpressionError`.

    A large value in `scope` must never be changed afterwards, because its converted form may be used again.
    """
    if _open_watchers and (watcher := _WATCHER.get()):
        watcher(source, scope)
    if "loop" in source and "loop" in scope:
        scope = {**scope, syntax.LOOP_ALIAS: scope["loop"]}
    try:
        program = _program(source)
        if program.shortcut:
            try:
                found = program.shortcut(scope)
                return found if found is True or found is False else msgspec.to_builtins(found, order="sorted")
            except shortcuts.Unsure:
                pass
        result = program.run(scope)
        # CEL's own `timestamp()` and `duration()` are tried first, because they are faster and keep nanoseconds.
        if program.converts_times and result.type() == _ERROR and not ir_version.is_first():
            result = _program(source, lenient=True).run(scope)
        value = results.unwrapped(result) if program.may_make_optionals else result.plain_value()
        # CEL returns most faults as values, which reach Python as ordinary strings.
        if isinstance(value, str) and result.type() == _ERROR:
            raise RuntimeError(value)
        return value if value is True or value is False else _to_json(value)
    except limits.OverLimit as error:
        raise TooCostly(
            f"cannot evaluate `{notes.written(source)}`: {error}", hint="move this work into a tool"
        ) from None
    except (RuntimeError, SystemError, ValueError, OverflowError) as error:
        reason = _translated(str(error.__cause__ or error)).message
        raise ExpressionError(f"cannot evaluate `{notes.written(source)}`: {reason}") from None


def holds(condition: str, scope: Scope) -> bool:
    """Evaluates a condition. Raises `ExpressionError` if the result is not a boolean."""
    value = evaluate(condition, scope)
    if not isinstance(value, bool):
        raise ExpressionError(f"the condition `{notes.written(condition)}` is neither true nor false")
    return value


def _to_json(value: object) -> Json:
    if isinstance(value, dict):
        if not all(isinstance(key, str) and not why_unstorable(key) for key in value):
            raise ValueError("a map's keys must be text")
        # Sort the keys: CEL's map order differs between processes, and a replay must compute the same value.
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
