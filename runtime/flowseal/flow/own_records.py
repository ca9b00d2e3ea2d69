"""A remote server may be asked about what it has itself returned, in a call that only reads.

Its host has those records already. They are kept from its other calls, which may show them to other
people. So each has a stand-in among its readers, for which only such a call is heard.
"""

import re
from dataclasses import replace

from flowseal.flow.fetches import hearers_of
from flowseal.flow.labels import Content, Label
from flowseal.flow.observation import urls_in
from flowseal.flow.parties import Host, Parties, Party, Person
from flowseal.flow.rules import Invocation, Service
from flowseal.flow.values import strings

_SOURCE = "source|"  # no selector yields a name with "|"
# What a server that fetches pages would complete to a URL.
_LOOSE_URL = re.compile(r"\s*+(?:https?:|(?://)?(?:[\w-]++\.)++[\w-]++(?::\d++)?[/?#])")


def is_stand_in(party: Party) -> bool:
    return isinstance(party, Person) and party.name.startswith(_SOURCE)


def as_its_own(content: Content, service: Service) -> Content:
    label = content.label
    if service.remote is None or label.public or service.remote in label.readers:
        return content
    return replace(content, label=Label(label.owner, label.readers | _stand_in(service)))


def asking_about_its_own(call: Invocation, claims_to_read: bool) -> Parties:
    """The stand-in, unless the call may write, or names a page that the server might fetch."""
    service, reach = call.service, call.service.reach
    reads = call.rule.kind == "read" if call.rule else claims_to_read
    if not (service.remote and reads and reach.network <= {service.remote}):
        return frozenset()
    texts = [text.lower() for text in strings(call.arguments)]
    links = [*filter(_LOOSE_URL.match, texts), *(link for text in texts for link in urls_in(text))]
    is_local = all(_is_at(one, service.remote) for link in links for one in hearers_of(link))
    return _stand_in(service) if is_local else frozenset()


def _is_at(party: Party, host: Host) -> bool:
    return isinstance(party, Host) and party.name == host.name


def _stand_in(service: Service) -> Parties:
    return frozenset({Person(f"{_SOURCE}{service.name}|{service.remote}")})
