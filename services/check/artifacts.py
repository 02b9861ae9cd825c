"""The artifacts that are written at a point in a spec, as paths part and meet again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from interlock.contracts.types import shapes
from interlock.contracts.types.shapes import Shape
from interlock.services.check.expression_reader import Unassigned

Layer = dict[str, Shape | Unassigned]


class Artifacts:
    """A stack of layers, so that entering a branch copies nothing."""

    def __init__(self) -> None:
        self._layers: list[Layer] = [{}]
        self.log: list[tuple[str, Shape]] = []
        """Every write so far. A `catch` may see any of those in its `try`."""

    def get(self, name: str) -> Shape | Unassigned | None:
        return next((layer[name] for layer in reversed(self._layers) if name in layer), None)

    def set(self, name: str, value: Shape | Unassigned) -> None:
        self._layers[-1][name] = value

    def write(self, name: str, shape: Shape) -> None:
        self.set(name, shape)
        self.log.append((name, shape))

    @contextmanager
    def branch(self, start: Layer | None = None) -> Iterator[Layer]:
        """What is written inside stays in the layer, until `meet` is given it."""
        self._layers.append(dict(start or {}))
        try:
            yield self._layers[-1]
        finally:
            self._layers.pop()

    def merge(self, paths: Sequence[tuple[str, Layer]]) -> None:
        """Each path comes with the words that name it, for an artifact that it leaves unwritten."""
        for name in {name: None for _, layer in paths for name in layer}:
            self.set(name, either([(words, layer.get(name) or self.get(name)) for words, layer in paths]))


def either(options: Sequence[tuple[str, Shape | Unassigned | None]]) -> Shape | Unassigned:
    for words, option in options:
        if not isinstance(option, Shape):
            return option or Unassigned(words)
    return shapes.join(option for _, option in options if isinstance(option, Shape))
