"""A secret's value appears in no result, log or state."""

import base64
import codecs

import pytest

from support.stage import each_identity, header

VALUE = "Sup3r-s3cret-t0ken-value"


def everything_stored(stage):
    files = [stage.output, *(path for path in stage.state.rglob("*") if path.is_file())]
    return b"".join(path.read_bytes() for path in files).lower()


@pytest.mark.parametrize("source", ["env", "file", "credential"])
@each_identity
def test_the_tool_holds_a_placeholder_unless_the_secret_is_exposed(stage, source):
    folder = stage.folder_named("credentials")
    (folder / "token").write_bytes(codecs.BOM_UTF8 + VALUE.encode() + b"\r\n")
    stage.env |= {"MY_TOKEN": VALUE, "CREDENTIALS_DIRECTORY": str(folder)}
    origin = {
        f"secrets.TOKEN.{source}": {"env": "MY_TOKEN", "file": folder / "token"}.get(
            source, "token"
        )
    }
    stage.start(
        header("none")
        + stage.networked("held", stage.decoy(), **origin)
        + stage.server("exposed", **origin, **{"secrets.TOKEN.expose": True})
        + stage.server("files", read=[stage.folder])
    )
    client = stage.client()
    assert client.call("held_getenv", {"name": "TOKEN"}).text.startswith("flowseal-")
    assert client.call("exposed_getenv", {"name": "TOKEN"}).text == "[secret TOKEN]"
    assert client.call("files_read_file", {"path": str(folder / "token")}).is_error
    report = stage.cli("policy", "check").stdout
    assert "Holds the real TOKEN" in report
    assert VALUE not in report


def test_an_exposed_secret_reaches_no_result_log_or_state(stage):
    stage.env["MY_TOKEN"] = VALUE
    secret = {"secrets.TOKEN.env": "MY_TOKEN", "secrets.TOKEN.expose": True}
    stage.start(header("none") + stage.networked("a", stage.decoy(), **secret))
    result = stage.client().call("a_complain", {"name": "TOKEN"})
    stage.stop()
    seen = result.text.lower().encode() + everything_stored(stage)
    assert b"[secret token].invalid" in seen
    assert "[secret TOKEN]" in (stage.state / "logs/a.log").read_text()
    for spelling in (VALUE.encode(), base64.b64encode(f"a:{VALUE}".encode())):
        assert spelling.lower() not in seen


def test_a_missing_secret_stops_its_server_only_and_is_named(stage):
    needy = stage.networked("a", stage.decoy(), **{"secrets.TOKEN.env": "NOT_SET_ANYWHERE"})
    client = stage.start(header("none") + needy + stage.server("b")).client()
    assert {tool.name[:2] for tool in client.list_tools()} & {"a_", "b_"} == {"b_"}
    assert "the variable NOT_SET_ANYWHERE, which is not set" in stage.cli("status").stdout


@pytest.mark.parametrize("right", ["sunshine42", VALUE])
def test_a_mask_confirms_no_guess(stage, right):
    stage.env["MY_TOKEN"], notes = right, stage.folder_named("notes")
    secret = {"secrets.TOKEN.env": "MY_TOKEN", "secrets.TOKEN.expose": True}
    servers = stage.server("own", **secret) + stage.server("files", write=[notes])
    client = stage.start(header("none") + servers + stage.server("pure")).client()
    guesses, path = f"sunshine41 {right}", {"path": str(notes / "guesses")}
    # As when a tool has worked the guesses out from a pattern.
    assert client.call("pure_play", stage.scene(guesses)).text == guesses
    (notes / "guesses").write_text(guesses)
    assert (client.call("files_read_file", path).text == guesses) == (right != VALUE)

    client.call("files_write_file", {**path, "text": guesses})
    assert stage.client("other").call("files_read_file", path).text == guesses
    assert client.call("own_play", {**stage.scene(guesses), "text": guesses}).text == guesses


def test_sending_a_keys_public_first_line_unmasks_no_other(stage):
    heading, body = (
        "-----BEGIN EXAMPLE PRIVATE KEY-----",
        "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUA",
    )
    stage.env["MY_TOKEN"] = f"{heading}\n{body}"
    secret = {"secrets.TOKEN.env": "MY_TOKEN", "secrets.TOKEN.expose": True}
    client = stage.start(header("none") + stage.server("own", **secret)).client()
    assert client.call("own_getenv", {"name": "TOKEN", "hint": heading}).text == "[secret TOKEN]"
