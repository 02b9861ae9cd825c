"""The static types (shapes) of values, and the taint that they carry."""
