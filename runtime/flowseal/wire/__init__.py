"""JSON-RPC and MCP as both the broker and the gateway speak them."""
