"""An OIDC issuer on loopback, which signs whatever a test asks it to."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from support.stage import ME

AUDIENCE = "flowseal"
DISCOVERY = "/realms/team/.well-known/openid-configuration"


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page = self.server.pages.get(self.path)
        self.send_response(503 if page is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        pass


class Issuer(ThreadingHTTPServer):
    """`pages` is what it serves, by path, and `asked` the paths that were fetched."""

    def __init__(self, authority):
        super().__init__(("127.0.0.1", 0), _Pages)
        self.socket = authority.server_context("127.0.0.1").wrap_socket(self.socket, True)
        origin = f"https://127.0.0.1:{self.server_address[1]}"
        self.url, self.ca_file = f"{origin}/realms/team", authority.ca_file
        self.asked, self.listed, self.secrets = [], [], {}
        self.pages = {
            DISCOVERY: {"issuer": self.url, "jwks_uri": f"{origin}/keys"},
            "/keys": {"keys": self.listed},
        }
        self.add_key("first")
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client hangs up on a page that is too long."""

    def add_key(self, kid, secret=None, algorithm="ES256", **about):
        secret = secret or ec.generate_private_key(ec.SECP256R1())
        self.secrets[kid] = secret, algorithm
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(secret.public_key(), as_dict=True)
        self.listed.append(public | {"kid": kid, **about})

    def claims(self, **changes):
        """Keycloak's, with an audience mapper. None leaves one out."""
        now = int(time.time())
        claims = {
            "exp": now + 600,
            "iat": now,
            "iss": self.url,
            "aud": [AUDIENCE, "account"],
            "sub": "36fa0f91",
            "typ": "Bearer",
            "azp": "agent",
            "scope": "openid email profile",
            "email_verified": True,
            "email": ME,
        }
        return {key: value for key, value in (claims | changes).items() if value is not None}

    def token(self, kid="first", **changes):
        return jwt.encode(self.claims(**changes), *self.secrets[kid], {"kid": kid})

    def settings(self):
        """For the policy's [people]."""
        return f'issuer = "{self.url}"\naudience = "{AUDIENCE}"\nca_file = "{self.ca_file}"\n'
