"""The tools of an MCP server, through the official SDK."""
