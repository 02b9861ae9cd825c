"""The released import path of `Project`."""

from interlock.services.project import Project

__all__ = ["Project"]
