"""The web console, where people decide tasks and inspect runs."""
