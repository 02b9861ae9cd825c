"""Adapters give Python, HTTP and MCP tools, and models, the interfaces that the execute and commit stages call."""
