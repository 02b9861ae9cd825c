"""The code that HTTP and MCP tools share."""
