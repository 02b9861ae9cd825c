"""The checks of `interlock doctor`."""
