"""Reads results in the forms that servers print, so that selectors can find records in them.

A reader loses nothing: every character that could be data is in what it returns. It raises
ValueError for text of another shape, or with two readings, which then stays the user's alone.

Those in ARGUMENT_FORMATS read a call instead, and say only where it reaches or what it destroys.
They raise ValueError for whatever they do not understand.
"""

from collections.abc import Callable

from flowseal.policy.formats.atlassian import read_atlassian
from flowseal.policy.formats.drive import read_permissions
from flowseal.policy.formats.embeds import read_embeds
from flowseal.policy.formats.github import read_changes, read_files, read_repository
from flowseal.policy.formats.gmail import read_gmail
from flowseal.policy.formats.headers import read_headers
from flowseal.policy.formats.mail import read_folders, read_mail_names
from flowseal.policy.formats.notion import read_notion, read_notion_parts
from flowseal.policy.formats.notion_writes import read_notion_edit, read_notion_write
from flowseal.policy.formats.slack import read_slack, read_slack_post
from flowseal.policy.formats.sql import read_losses, read_postgres_losses
from flowseal.policy.formats.table import read_csv
from flowseal.wire.json import Json


def _of_text(read: Callable[[str], Json]) -> Callable[[Json], Json]:
    def checked(value: Json) -> Json:
        if not isinstance(value, str):
            raise ValueError("not text")
        return read(value)

    return checked


FORMATS: dict[str, Callable[[Json], Json]] = {
    "atlassian": read_atlassian,
    "csv": _of_text(read_csv),
    "headers": _of_text(read_headers),
    "gmail": _of_text(read_gmail),
    "drive-permissions": _of_text(read_permissions),
    "notion": read_notion,
    "notion-parts": read_notion_parts,
    "slack": _of_text(read_slack),
}

ARGUMENT_FORMATS: dict[str, Callable[[Json], Json]] = {
    "embeds": read_embeds,
    "github-files": read_files,
    "github-repository": read_repository,
    "graphql-changes": _of_text(read_changes),
    "imap-folders": read_folders,
    "mail-names": read_mail_names,
    "notion-edit": read_notion_edit,
    "notion-write": read_notion_write,
    "postgres-losses": _of_text(read_postgres_losses),
    "slack-post": read_slack_post,
    "sql-losses": _of_text(read_losses),
}
