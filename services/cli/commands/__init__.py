"""The commands. Each module lists its own in `COMMANDS`, and a command's docstring is its help text."""
