"""The commands. Each module lists its commands in `COMMANDS`, and a command's docstring is its help text."""
