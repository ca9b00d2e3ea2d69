"""Asks a broker's monitor port."""

import http.client
import socket
from contextlib import closing, suppress

from prometheus_client.parser import text_string_to_metric_families

from support.afar import free_port


class Probe:
    def __init__(self):
        self.port = free_port()
        self.options = "--monitor", f"127.0.0.1:{self.port}"

    def get(self, path):
        """The status and the body. The status is 0 if nothing listens."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            try:
                connection.request("GET", path)
            except ConnectionRefusedError:
                return 0, ""
            response = connection.getresponse()
            return response.status, response.read().decode()

    def is_ready(self):
        return self.get("/readyz")[0] == 200

    def value(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        [value] = (x.value for x in samples if (x.name, x.labels) == (f"flowseal_{name}", labels))
        return value

    def send(self, request):
        with socket.create_connection(("127.0.0.1", self.port), 60) as peer, suppress(OSError):
            peer.sendall(request)
            peer.shutdown(socket.SHUT_WR)
            return peer.makefile("rb").read()
        return b""
