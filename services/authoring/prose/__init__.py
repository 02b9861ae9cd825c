"""`interlock compile`: turns a written procedure into a checked spec.

A model writes the draft, and is never trusted.
"""
