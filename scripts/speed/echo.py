"""An SDK server to call. Usage: echo.py"""

import socket

from mcp.server.mcpserver import MCPServer

server = MCPServer("echo")


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
def download(port: int) -> int:
    """Reads 127.0.0.1:port to its end."""
    buffer, total = bytearray(1 << 20), 0
    with socket.create_connection(("127.0.0.1", port)) as peer:
        while count := peer.recv_into(buffer):
            total += count
    return total


if __name__ == "__main__":
    server.run()
