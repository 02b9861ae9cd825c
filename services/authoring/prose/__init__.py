"""From a written procedure to a checked spec. A model proposes, and is never trusted."""
