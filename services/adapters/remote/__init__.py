"""What HTTP and MCP tools have in common."""
