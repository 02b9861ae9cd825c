"""Language models as capabilities."""
