"""`interlock import`: converts an Agent Workflow Specification (the source) into a draft spec."""
