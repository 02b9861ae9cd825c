"""Re-exports `Project`, so that code which imports it from this module keeps working."""

from interlock.services.project import Project

__all__ = ["Project"]
