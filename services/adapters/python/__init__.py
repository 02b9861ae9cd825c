"""Python functions as tools, and the typed boundary between Python values and JSON."""
