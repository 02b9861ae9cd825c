"""`interlock compile`: turns a written procedure into a checked spec. A model drafts it, and is never trusted."""
