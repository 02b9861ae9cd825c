"""Attestations, their verification, and a run's timeline."""

from interlock.journal.audit.verify import audit

__all__ = ["audit"]
