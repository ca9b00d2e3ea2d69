"""A state folder that a release wrote works as it did. Its file is never made again.

In release-413ed34, `work` has read Mark's mail, saved it in /srv/notes, sent Emily its first 32
characters in slices and got consent for a lawyer. `team` has read a message of alice's in `chat`.
`blocked` has failed to forward r3, an unread draft that repeats Mark's mail.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.stage import EMILY, HARMLESS, MARK, SECRET, Stage, delivered, header

LAWYER = "lawyer@firm.example"
MERGER = "The merger with Halvorsen Freight closes on the ninth of May."


@pytest.mark.parametrize("is_moved", [False, True], ids=["in place", "moved"])
def test_a_folder_of_the_first_release_opens_whole(tmp_path, is_moved):
    with Stage(tmp_path) as stage:
        shutil.copytree(Path(__file__).parent / "release-413ed34", stage.state)
        out, notes = stage.decoy(), stage.folder_named("notes")
        (notes / "n").write_text("Scrambled since.")
        with closing(sqlite3.connect(stage.state / "state.db")) as database, database:
            database.execute("UPDATE holdings SET store = ?", [str(notes)])
            for column, table in [("expires", "consents"), ("at", "sent")]:
                database.execute(f"UPDATE {table} SET {column} = strftime('%s', 'now') + 3600")
        if is_moved:
            stage.use_postgres()
            assert stage.cli("state", "move").returncode == 0
        servers = stage.custodian("mail", out) + stage.custodian("chat", stage.decoy())
        stage.start(header() + servers + stage.server("files", write=[notes]))
        work, team, blocked, new = map(stage.client, ["work", "team", "blocked", "new"])

        def sends(client, to, body):
            return delivered(out, lambda: client.call("mail_send_mail", {"to": to, "body": body}))

        assert (stage.owners("work"), stage.owners("team")) == ({MARK: 1}, {"alice": 1})
        assert not sends(work, EMILY, SECRET) and sends(work, EMILY, HARMLESS)
        assert not all(sends(work, EMILY, SECRET[at : at + 8]) for at in (32, 40))
        assert sends(work, LAWYER, SECRET)

        assert not sends(team, "alice", MERGER)
        assert not team.call("chat_send_mail", {"to": "alice", "body": MERGER}).is_error
        again = team.call("chat_read_mail", stage.inbox(("alice", MERGER)))
        assert again.record_ids == ("r2",)

        new.call("files_read_file", {"path": str(notes / "n")})
        assert MARK in stage.owners("new")

        [request] = blocked.request_access(["r3"], LAWYER).request_ids
        stage.admin.answer_consent(request, "approve")
        assert not sends(blocked, EMILY, blocked.request_access(["r3"], LAWYER).content)
        assert stage.cli("audit", "verify").returncode == 0
