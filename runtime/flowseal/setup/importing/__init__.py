"""Turns an MCP client's config into servers of the policy, and points the client at the gateway."""
