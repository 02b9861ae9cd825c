"""The six stages, and what hosts and calls them."""
