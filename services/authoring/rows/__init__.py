"""Reads a spec's inputs from CSV or JSON Lines, for `interlock eval` and `interlock run --each`."""
