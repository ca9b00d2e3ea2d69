"""Stands in for a person at oidc-provider's pages: `browser.py URL`, or `visit(url)`."""

import re
import sys
from urllib.parse import urljoin, urlsplit

import httpx2


def visit(url):
    """The address outside the authorisation server to which the browser is sent."""
    issuer = urlsplit(url).netloc
    with httpx2.Client(trust_env=False) as http:
        while urlsplit(url).netloc == issuer:
            response = http.get(url)
            if prompt := re.search(r'name="prompt" value="(\w+)"', response.text):
                response = http.post(
                    url, data={"prompt": prompt[1], "login": "me", "password": "-"}
                )
            assert response.is_redirect, response.text
            url = urljoin(url, response.headers["location"])
    return url


if __name__ == "__main__":
    httpx2.get(visit(sys.argv[1]), trust_env=False)
