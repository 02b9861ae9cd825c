"""How each kind of step advances.

`advance` holds what all kinds share, and the kinds that start with a single event.
"""
