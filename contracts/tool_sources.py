"""The entries of `tools` in `interlock.yaml`."""

from interlock.contracts.models import Model


class ToolSource(Model):
    python: str
