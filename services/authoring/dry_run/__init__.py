"""`interlock test`: dry runs of scenarios."""
