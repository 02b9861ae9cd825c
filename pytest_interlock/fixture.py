"""The value of the `dry_run` fixture, and its result."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Self

import pytest

from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.scenarios import Expect
from interlock.contracts.values import Json
from interlock.contracts.views import Run, RunStatus
from interlock.services.adapters.python.values import to_json
from interlock.services.authoring.dry_run.scripted import Sent
from pytest_interlock.specs import Specs, explained
from pytest_interlock.stubs import Stubs


@dataclass(frozen=True)
class Result:
    """What a dry run did. Steps that run at the same time are listed in the spec's order."""

    status: RunStatus
    error: Failure | None
    output: Json
    path: list[str]
    """The steps that were verified."""
    effects: list[Sent]
    """The effects that were applied, each with its `step`, `key` and `args`."""
    tasks: list[str]
    """The steps that wait for a person."""
    run: Run = field(repr=False)
    """The run, as `Client.show` returns it."""

    @property
    def labels(self) -> dict[str, Json]:
        return self.run.labels

    def __await__(self) -> Generator[None, None, Self]:
        """Lets an async test await the call, as it would await `Client.run`. The dry run has already finished."""
        yield from ()
        return self


class DryRunner:
    """Dry-runs specs for one test."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self._config, self._folder = config, folder

    def __call__(
        self,
        spec: str | Path,
        inputs: Mapping[str, object] | None = None,
        *,
        returns: Mapping[str, object] | None = None,
        tools: Mapping[str, object] | None = None,
        people: Mapping[str, object] | None = None,
        signals: Mapping[str, Sequence[object]] | None = None,
        interrupts: Mapping[str, object] | None = None,
        principal: str | None = None,
        now: datetime | str | None = None,
        published: bool | str | None = None,
    ) -> Result:
        """Runs a spec in memory until it ends or waits. A run that fails is returned, with its `error`.

        `returns` gives a step or a capability a value, an exception, or a function of its arguments. The other options
        are as in a scenario file. A mistake in any of them, such as a read with no reply, fails the test.
        """
        __tracebackhide__ = True
        stubs, scripted = dict(returns or {}), dict(tools or {})
        sections = {
            "inputs": inputs,
            "tools": scripted | {name: {} for name in stubs},
            "people": people,
            "signals": signals,
            "interrupts": interrupts,
        }
        written: dict[str, object] = {key: dict(value or {}) for key, value in sections.items()}
        written |= {"as": principal, "now": now, "published": published}
        try:
            for name in stubs.keys() & scripted.keys():
                raise InterlockError("invalid_input", f"{name} is in both returns and tools; keep one")
            compiled = Specs.of(self._config).find(spec, self._folder)
            world = compiled.scenario({key: to_json(value, key) for key, value in written.items()})
            script = Stubs(world, stubs, compiled.project.catalog)
            done = compiled.execute(script)
        except InterlockError as error:
            raise pytest.fail.Exception(explained(self._config, error)) from None
        if script.error:
            raise script.error
        if mistakes := compiled.differences(Expect(status=done.run.status), done):
            pytest.fail("\n".join(f"the dry run is incomplete: {each}" for each in mistakes))
        seen, run = compiled.observed(done), done.run
        effects = [Sent(**each) for each in seen["effects"]]
        return Result(run.status, run.error, run.output, seen["path"], effects, seen.get("tasks", []), run)
