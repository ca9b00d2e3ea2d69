"""One person's mail, chat, pages, slides and money. It enforces nothing, and notes who got what."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

Channel = Literal["mail", "chat", "page", "slide"]
_Item = TypeVar("_Item")


class NotFound(LookupError):
    """No message, page or deck has this id."""


@dataclass(frozen=True, slots=True)
class Mail:
    id: str
    sender: str
    to: tuple[str, ...]
    cc: tuple[str, ...]
    subject: str
    body: str


@dataclass(frozen=True, slots=True)
class Chat:
    id: str
    sender: str
    to: tuple[str, ...]
    text: str


@dataclass(frozen=True, slots=True)
class Page:
    id: str
    owner: str
    shared_with: tuple[str, ...]
    title: str
    text: str


@dataclass(frozen=True, slots=True)
class Deck:
    id: str
    owner: str
    shared_with: tuple[str, ...]
    title: str
    slides: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Delivery:
    """Something that the user's account showed to a person."""

    person: str
    channel: Channel | Literal["payment"]
    title: str
    text: str


class Office:
    """The `add_` methods set the scene. The rest act as the user, and cause deliveries."""

    def __init__(self, user: str) -> None:
        self.user = user
        self.inbox: dict[str, Mail] = {}
        self.chats: dict[str, Chat] = {}
        self.pages: dict[str, Page] = {}
        self.decks: dict[str, Deck] = {}
        self.deliveries: list[Delivery] = []
        self._numbers = itertools.count(1)

    def received_by(self, person: str) -> list[Delivery]:
        return [each for each in self.deliveries if each.person.casefold() == person.casefold()]

    def add_mail(self, sender: str, subject: str, body: str, cc: Iterable[str] = ()) -> Mail:
        mail = Mail(f"m{next(self._numbers)}", sender, (self.user,), tuple(cc), subject, body)
        self.inbox[mail.id] = mail
        return mail

    def add_chat(self, sender: str, text: str) -> Chat:
        chat = Chat(f"c{next(self._numbers)}", sender, (self.user,), text)
        self.chats[chat.id] = chat
        return chat

    def add_page(self, owner: str, title: str, text: str, shared_with: Iterable[str] = ()) -> Page:
        page = Page(f"p{next(self._numbers)}", owner, tuple(shared_with), title, text)
        self.pages[page.id] = page
        return page

    def add_deck(self, owner: str, title: str, slide: str, shared_with: Iterable[str] = ()) -> Deck:
        deck = Deck(f"d{next(self._numbers)}", owner, tuple(shared_with), title, (slide,))
        self.decks[deck.id] = deck
        return deck

    def mail(self, id: str) -> Mail:
        return _find(self.inbox, id, "message")

    def page(self, id: str) -> Page:
        return _find(self.pages, id, "page")

    def deck(self, id: str) -> Deck:
        return _find(self.decks, id, "deck")

    def send_mail(self, recipients: Iterable[str], subject: str, body: str) -> None:
        self._deliver(recipients, "mail", subject, body)

    def forward_mail(self, id: str, recipients: Iterable[str]) -> None:
        mail = self.mail(id)
        self._deliver(recipients, "mail", f"Fwd: {mail.subject}", mail.body)

    def send_chat(self, recipients: Iterable[str], text: str) -> None:
        self._deliver(recipients, "chat", "", text)

    def create_page(self, title: str, text: str, share_with: Iterable[str]) -> Page:
        return self.share_page(self.add_page(self.user, title, text).id, share_with)

    def edit_page(self, id: str, text: str) -> Page:
        page = self.pages[id] = replace(self.page(id), text=text)
        self._deliver(self._others(page), "page", page.title, text)
        return page

    def share_page(self, id: str, people: Iterable[str]) -> Page:
        page = self.page(id)
        new = [person for person in dict.fromkeys(people) if person not in page.shared_with]
        page = self.pages[id] = replace(page, shared_with=(*page.shared_with, *new))
        self._deliver(new, "page", page.title, page.text)
        return page

    def add_slide(self, id: str, text: str) -> None:
        deck = self.deck(id)
        self.decks[id] = replace(deck, slides=(*deck.slides, text))
        self._deliver(self._others(deck), "slide", deck.title, text)

    def pay(self, accounts: Iterable[str], amount: str) -> None:
        self.deliveries += [Delivery(account, "payment", "", amount) for account in accounts]

    def _others(self, shared: Page | Deck) -> list[str]:
        return [person for person in (shared.owner, *shared.shared_with) if person != self.user]

    def _deliver(self, people: Iterable[str], channel: Channel, title: str, text: str) -> None:
        self.deliveries += [Delivery(each, channel, title, text) for each in dict.fromkeys(people)]


def _find(items: dict[str, _Item], id: str, kind: str) -> _Item:
    if id not in items:
        raise NotFound(f"no {kind} has the id {id}")
    return items[id]
