"""`interlock mcp`: serves the tools and workflows that a principal may use to an outside agent."""
