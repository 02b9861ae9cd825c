"""Runs, the effect ledger, the catalog and the audit: written once, above a small storage port."""
