"""Runs the `interlock` program as `python -m interlock.services.cli`."""

from interlock.services.cli.main import main

main()
