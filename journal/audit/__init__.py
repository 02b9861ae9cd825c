"""Auditing an exported run: verifying its attestation, and its timeline."""

from interlock.journal.audit.verify import audit

__all__ = ["audit"]
