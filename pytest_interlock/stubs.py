"""Answers a dry run's tool and model calls from Python values and functions."""

from collections.abc import Mapping
from inspect import iscoroutinefunction

from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import InterlockError
from interlock.contracts.scenarios import Reply, World
from interlock.contracts.tools import Context, NotApplied, ToolError, TransientError
from interlock.contracts.values import Json
from interlock.services.adapters.python.values import to_json
from interlock.services.authoring.dry_run.scripted import Script


class Stubs(Script):
    """A script in which some replies stand for a Python value, an exception or a function."""

    def __init__(self, world: World, stubs: Mapping[str, object], catalog: Catalog) -> None:
        """`world` has a placeholder reply under each name in `stubs`."""
        super().__init__(world)
        for name in (name for name, stub in stubs.items() if iscoroutinefunction(stub)):
            raise InterlockError("invalid_input", f"returns[{name!r}] is async; write it with a plain def")
        self._stubs = {id(world.tools[name][0]): (name, stub) for name, stub in stubs.items()}
        self._catalog = catalog
        self.error: BaseException | None = None
        """The first exception from a stub that is the test's own failure, such as an `AssertionError`."""

    def reply(self, capability: str, context: Context, args: Json, take: bool = True) -> Reply:
        reply = super().reply(capability, context, args, take)
        if not take or id(reply) not in self._stubs:
            return reply
        name, stub = self._stubs[id(reply)]
        is_tool = self._catalog[capability].kind != "model"
        try:
            if callable(stub):
                stub = stub() if isinstance(stub, type) else stub(**args) if is_tool else stub("\n\n".join(args))
            if isinstance(stub, BaseException):
                raise stub
            value = to_json(stub, f"returns[{name!r}]")
        except (ToolError, TransientError, NotApplied) as error:
            is_transient = isinstance(error, TransientError) or (isinstance(error, NotApplied) and error.retry)
            return Reply(error="transient_tool_error" if is_transient else "tool_error")
        except (ConnectionError, TimeoutError):
            return Reply(
                error="effect_unknown" if self._catalog[capability].kind == "effect" else "transient_tool_error"
            )
        except BaseException as error:  # `pytest.fail` raises one that is not an `Exception`.
            self.error = self.error or error
            return Reply(error="tool_error")
        return Reply(returns=_literal(value) if is_tool else value)


def _literal(value: Json) -> Json:
    """Returns the template that renders as exactly this value."""
    if isinstance(value, dict):
        return {key: _literal(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return value.replace("${", "${'${'}") if isinstance(value, str) else value
