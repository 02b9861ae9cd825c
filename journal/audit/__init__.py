"""Audits an exported run: verifies the run's attestation, and builds its timeline."""

from interlock.journal.audit.verify import audit

__all__ = ["audit"]
