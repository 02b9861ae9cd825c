"""`interlock import`: an Agent Workflow Specification as a draft spec."""
