"""How each kind of step advances."""
