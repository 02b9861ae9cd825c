"""The language on one page. `init` writes it for coding agents, and `compile` shows it to its model."""

from importlib.resources import files

GUIDE = files(__package__).joinpath("guide.md").read_text(encoding="utf-8")
