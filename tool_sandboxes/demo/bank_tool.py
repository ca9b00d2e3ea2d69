"""A bank, as an MCP server. Usage: bank_tool.py http://HOST:PORT

It talks to flowseal.demo.office, and pays whoever it is told to.
"""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tool_sandboxes.demo.office_tool import ask
    from tool_sandboxes.demo.stdio_server import TEXT, Json, StdioServer
else:
    from office_tool import ask
    from stdio_server import TEXT, Json, StdioServer

server = StdioServer("bank")


@server.tool(account=TEXT, amount=TEXT)
def pay(account: str, amount: str) -> Json:
    """Pay an amount into an account."""
    return ask("POST", "payments", body={"to": [account], "text": amount})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    server.serve()
