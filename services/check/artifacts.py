"""Tracks which artifacts have been written at a point in a spec, as its branches split and merge."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from interlock.contracts.types import shapes
from interlock.contracts.types.shapes import Shape
from interlock.services.check.expression_reader import Unassigned

Layer = dict[str, Shape | Unassigned]


class Artifacts:
    """The shape of each artifact, by name.

    Shapes are held in a stack of layers, so entering a branch copies nothing.
    """

    def __init__(self) -> None:
        self._layers: list[Layer] = [{}]
        self.log: list[tuple[str, Shape]] = []
        """Every write so far, in order. A `catch` may see any write that was made in its `try` block."""

    def get(self, name: str) -> Shape | Unassigned | None:
        return next((layer[name] for layer in reversed(self._layers) if name in layer), None)

    def set(self, name: str, value: Shape | Unassigned) -> None:
        self._layers[-1][name] = value

    def write(self, name: str, shape: Shape) -> None:
        self.set(name, shape)
        self.log.append((name, shape))

    @contextmanager
    def branch(self, start: Layer | None = None) -> Iterator[Layer]:
        """Opens a layer for a branch. The branch's writes stay in that layer until the caller passes it to `merge`."""
        self._layers.append(dict(start or {}))
        try:
            yield self._layers[-1]
        finally:
            self._layers.pop()

    def merge(self, paths: Sequence[tuple[str, Layer]]) -> None:
        """Merges the layers of alternative paths through the spec.

        Each layer is paired with a description of its path, which errors about unwritten artifacts quote.
        """
        for name in {name: None for _, layer in paths for name in layer}:
            self.set(name, either([(words, layer.get(name) or self.get(name)) for words, layer in paths]))


def either(options: Sequence[tuple[str, Shape | Unassigned | None]]) -> Shape | Unassigned:
    """Joins an artifact's shapes from several paths. Returns `Unassigned` if any path did not write the artifact."""
    for words, option in options:
        if not isinstance(option, Shape):
            return option or Unassigned(words)
    return shapes.join(option for _, option in options if isinstance(option, Shape))
