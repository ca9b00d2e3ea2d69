"""How flowseal names itself to MCP servers and clients."""

VERSION = "0.1.0"  # Reading the package's metadata would slow every start of the gateway.
IMPLEMENTATION = {"name": "flowseal", "version": VERSION}
