"""Asks the broker for a report."""

from pathlib import Path

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from flowseal.cli.output import say_json
from flowseal.frontends.client.admin import Admin, AdminFor, RemoteAdmin
from flowseal.frontends.client.remote import find_remote
from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder, named_policy


def admin(policy: Path | None, state: Path | None, person: str | None = None) -> Admin:
    if remote := find_remote(state):
        if person is not None:
            raise UsageError("--person is for the operator. With FLOWSEAL_URL you act as yourself.")
        return RemoteAdmin(remote)
    if person is not None:
        if not person.strip():
            raise UsageError("--person is empty. Give an address.")
        return AdminFor(StateFolder.find(state), named_policy(policy), person)
    return Admin(StateFolder.find(state), named_policy(policy))


def say_message(message: Message) -> None:
    say_json(
        MessageToDict(
            message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
    )
