"""The pydantic models of a spec. They check only its structure; the passes in `services/check` check its meaning.

The docstring of each pydantic model is shown to users, as a description in `interlock schema`.
"""

# ruff: noqa: F403
from interlock.contracts.spec.options import *
from interlock.contracts.spec.sections import *
from interlock.contracts.spec.steps import *
