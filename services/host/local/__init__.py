"""Running services as child processes on one machine."""
