"""Runs the services as child processes on one machine."""
