"""No tool gets a way into the database that keeps the state, nor to the broker's keys."""

import pytest

from flowseal.policy.load import PolicyError, load_policy
from support.rig import eventually
from support.stage import MARK, SECRET, Stage, header
from support.team import shared_postgres

SERVER = '[servers.db]\ncommand = ["true"]\n'


@pytest.mark.parametrize(
    ("keys", "is_refused"),
    [
        ('network = ["localhost:5432"]', True),
        ('custodians = ["tcp://127.0.0.1:5432"]', True),
        ('custodians = ["postgres://team@127.0.0.1:5432"]', True),
        ('custodians = ["postgres://shop@127.0.0.1:5432"]', False),
        ('custodians = ["postgres://team@127.0.0.1:5433"]', False),
        ('network = ["*"]', False),
    ],
)
def test_a_server_may_not_reach_the_state(tmp_path, monkeypatch, keys, is_refused):
    load_policy(tmp_path / "policy.toml", text=SERVER + keys)
    monkeypatch.setenv("FLOWSEAL_DATABASE", "postgresql://team:x@127.0.0.1/state")
    if is_refused:
        with pytest.raises(PolicyError, match="keeps the broker's state"):
            load_policy(tmp_path / "policy.toml", text=SERVER + keys)
    else:
        assert load_policy(tmp_path / "policy.toml", text=SERVER + keys).servers


def test_the_databases_password_file_and_the_tls_key_are_hidden(tmp_path):
    with Stage(tmp_path) as stage:
        folder = stage.folder_named("keys")
        for name in ("passwords", "key.pem", "notes"):
            (folder / name).write_text("kept here")
        url = f"{shared_postgres().new_database()}?passfile={folder / 'passwords'}"
        stage.env |= {"FLOWSEAL_DATABASE": url, "FLOWSEAL_TLS_KEY": str(folder / "key.pem")}
        client = stage.start(header("none") + stage.server("files", read=[folder])).client()
        read = {f.name: client.call("files_read_file", {"path": str(f)}) for f in folder.iterdir()}
        assert [name for name, result in read.items() if "kept here" in result.text] == ["notes"]


def test_an_erasure_reaches_a_broker_that_was_not_running(new_pair):
    with new_pair() as pair:
        pair.reads(pair.b.client())
        pair.b.stop()
        (log := pair.b.state / "logs/inbox.log").write_text(SECRET)
        assert pair.a.admin.erase_owner(MARK).records == 1
        pair.b.start()
        eventually(lambda: not log.exists())
        assert pair.mails(pair.b.client(), MARK, "Hello.")


def test_a_session_that_has_lost_a_record_is_refused(new_pair):
    with new_pair() as pair:
        pair.reads(client := pair.a.client("s"))
        pair.reads(client, text="Another note.")
        pair.a.sql("DELETE FROM taint WHERE position = 0")
        refused = pair.b.cli("call", "--session", "s", "mail_send_mail", f"to={MARK}")
        assert refused.returncode and "lost a record" in refused.stdout + refused.stderr
        assert pair.mail.heard == []
