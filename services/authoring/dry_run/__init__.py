"""`interlock test`: runs a spec against scenarios, in which tools, models and people are scripted."""
