"""The sandboxed end of one AgentDojo service's MCP server. Usage: relay.py PORT

Importing AgentDojo takes seconds and each run has new sandboxes, so this only carries bytes.
"""

import _socket
import os
import select
import sys

service = _socket.socket()
service.connect(("127.0.0.1", int(sys.argv[1])))
service.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
onward = {0: service.fileno(), service.fileno(): 1}
while data := os.read(source := select.select(list(onward), [], [])[0][0], 1 << 16):
    while data:
        data = data[os.write(onward[source], data) :]
