"""The tools of MCP servers, as Interlock tools."""
