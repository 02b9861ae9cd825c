"""The IR: a checked spec as a flat graph. A run keeps the IR that it started with, and names it by digest.

Nodes say where control goes; steps do the work. A step that the compiler adds has a `-` in its id, and an id that an
author writes cannot have one. An expression may end in a note from the compiler: strip the note with `notes.written`
before showing the expression to people.
"""

# ruff: noqa: F403
from interlock.contracts.ir.graph import *
from interlock.contracts.ir.parts import *
from interlock.contracts.ir.steps import *
