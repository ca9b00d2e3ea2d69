"""The sandbox's sitecustomize.py, since the server has no setting for Google's address.

It changes only the scheme and host of each request, so the broker reads what Google would get.
"""

import os
import re

import httplib2

_request = httplib2.Http.request


def request(self, uri, *args, **options):
    uri = re.sub(r"^https://\w+\.googleapis\.com", os.environ["MOCK_URL"], uri)
    return _request(self, uri, *args, **options)


httplib2.Http.request = request
