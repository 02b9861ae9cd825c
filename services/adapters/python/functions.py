"""Inspects a Python callable, and calls it with named arguments. A synchronous one runs on a thread."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, get_type_hints

from interlock.contracts.tools import Context, Tool
from interlock.services.adapters.executors import CURRENT_POOL, DaemonPool
from interlock.services.adapters.python.threads import Threads

_NEVER_RUNS = "so calling it would not run its body; return a value, such as a list, rather than yielding"
# Results of these types need no further look, which is slow for a type that is not awaitable.
_FINISHED = frozenset({dict, list, str, int, float, bool, type(None)})


class Function:
    """A tool's function, or an effect's preview, reconcile or rollback function.

    The constructor raises TypeError, with the reason, for a callable that cannot be used.
    """

    def __init__(self, function: Callable[..., Any], may_yield: bool = False) -> None:
        """With `may_yield`, a generator's items become a list. Set it only for a function with no side effects."""
        self._may_yield = may_yield
        self._function = function.function if isinstance(function, Tool) else function
        layers = list(_layers(self._function))
        self._source = layers[-1]
        self.name = getattr(self._source, "__name__", type(self._source).__name__)
        self._threads = Threads(self.name)
        self._pool = DaemonPool()
        yields = any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in layers)
        if yields and not may_yield:
            raise TypeError(f"{self.name} is a generator, {_NEVER_RUNS}")
        signature = inspect.signature(self._function) if callable(self._function) else None
        if signature is None or self._is_unbound_method(signature):
            raise TypeError(
                f"{self.name} is a method, declared in its class, where there is no instance to call it on; "
                f"declare it on an instance, as in tools.read(NAME)(instance.{self.name})"
            )
        self._signature = signature
        # Keywords that `functools.partial` has bound are not arguments: a workflow can neither see nor replace them.
        self._bound = {name for each in layers if isinstance(each, functools.partial) for name in each.keywords}
        parameters = [each for each in self._signature.parameters.values() if each.name not in self._bound]
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            raise TypeError(
                "arguments are passed by name, so a parameter cannot be *args; a decorator needs functools.wraps"
            )
        self.takes_kwargs = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        self._context = next((each.name for each in named if self._is_context(each)), None)
        self.parameters = {each.name: each for each in named if each.name != self._context}
        self._positional = [each for each in named if each.kind is each.POSITIONAL_ONLY]
        self._is_async = any(map(inspect.iscoroutinefunction, (self._function, type(self._function).__call__)))
        documented = (each for each in layers if not isinstance(each, functools.partial) or "__doc__" in vars(each))
        self.description = next(filter(None, map(inspect.getdoc, documented)), "")

    def _is_unbound_method(self, signature: inspect.Signature) -> bool:
        owner = getattr(self._source, "__qualname__", "").rpartition(".")[0]
        takes_self = next(iter(signature.parameters), "") in ("self", "cls")
        return takes_self and bool(owner) and not owner.endswith("<locals>")

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        if parameter.name == "ctx":
            return True
        try:
            return self.annotation(parameter.name) in (Context, Context | None)
        except TypeError:
            return str(parameter.annotation).strip("'\"").endswith(".Context")

    def annotation(self, name: str) -> Any:
        """Returns the annotated type of the parameter `name`, or the return type if `name` is `return`.

        Only that annotation is evaluated, so the function's other annotations may use undefined names.
        """
        if name == "return" and inspect.isclass(self._source):
            return self._source
        parameter = self._signature.parameters.get(name)
        written = self._signature.return_annotation if name == "return" else parameter and parameter.annotation
        if written is inspect.Parameter.empty:
            # A hand-made `__signature__` may leave the types to `__annotations__`.
            written = getattr(self._source, "__annotations__", {}).get(name, written)
        if written is inspect.Parameter.empty or (parameter is None and name != "return"):
            return Any
        module_names = vars(inspect.getmodule(self._source) or object)
        names = {"Context": Context} | getattr(self._source, "__globals__", module_names)
        with suppress(TypeError, ValueError):
            names |= inspect.getclosurevars(self._source).nonlocals
        try:
            return get_type_hints(SimpleNamespace(__annotations__={name: written}), names, include_extras=True)[name]
        except NameError as error:
            raise TypeError(
                f"the annotation of {name!r} in {self.name} needs {error.name} when the tool is loaded; "
                "import it at the top of the file, and not under TYPE_CHECKING"
            ) from None

    async def __call__(self, values: dict[str, Any], context: Context, mutates: bool = False) -> Any:
        """Calls the function with the `values` that match its parameters.

        `mutates` is true for an effect or a rollback.
        """
        if self.takes_kwargs:
            for name in self._bound & values.keys():
                raise TypeError(f"{name!r} is bound by functools.partial, and cannot be given")
        elif values.keys() != self.parameters.keys():
            values = {name: value for name, value in values.items() if name in self.parameters}
        values = {**values, self._context: context} if self._context else dict(values)
        positional = [values.pop(each.name, each.default) for each in self._positional] if self._positional else ()
        if self._is_async:
            CURRENT_POOL.set(self._pool)
            result = self._function(*positional, **values)
        else:
            result = await self._threads.run(functools.partial(self._function, *positional, **values), context, mutates)
        while type(result) not in _FINISHED and inspect.isawaitable(result):
            result = await result
        if type(result) in _FINISHED:
            return result
        if self._may_yield and inspect.isgenerator(result):
            return await self._threads.run(functools.partial(list, result), context, mutates)
        if self._may_yield and inspect.isasyncgen(result):
            return [item async for item in result]
        return result


def require_finished(result: Any, name: str) -> None:
    """Raises TypeError if a function returned a generator, because the generator's body has not run."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{name} returned a generator, whose body has not run")


def _layers(function: Any) -> Iterator[Any]:
    """Yields the callable and each callable that it wraps, ending with the function that has the annotations."""
    yield function
    if isinstance(function, functools.partial):
        yield from _layers(function.func)
    elif hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)
    elif inspect.ismethod(function):
        yield from _layers(function.__func__)
    elif callable(function) and not (inspect.isroutine(function) or inspect.isclass(function)):
        yield from _layers(type(function).__call__)
