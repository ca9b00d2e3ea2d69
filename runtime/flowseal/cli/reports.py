"""Asks the broker for a report."""

from pathlib import Path

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from flowseal.cli.output import say_json
from flowseal.frontends.client.admin import Admin
from flowseal.places.folders import StateFolder, named_policy


def admin(policy: Path | None, state: Path | None) -> Admin:
    return Admin(StateFolder.find(state), named_policy(policy))


def say_message(message: Message) -> None:
    say_json(
        MessageToDict(
            message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
    )
