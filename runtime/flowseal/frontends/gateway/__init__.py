"""The MCP server that stands for all of a policy's servers."""
