"""Tools as execute and commit call them."""
