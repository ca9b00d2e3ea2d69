"""Which browser a server gets, and what of an entry is kept from it. No browser runs here."""

import base64
import json
import random
import tomllib
from pathlib import Path

import pytest

from flowseal.adapters.saved_files import MOST_BYTES, SavedFiles
from flowseal.places import browsers
from flowseal.policy.compiling.browsers import choose_browser
from flowseal.setup.importing.configs import Entry
from flowseal.setup.importing.drafting import draft_server
from flowseal.setup.importing.invocation import read_invocation
from support.rig import Rig


def program(path, content=b"\x7fELF"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """On a machine with no browser."""
    monkeypatch.setattr(browsers, "_PACKAGED", {})
    monkeypatch.setattr(browsers, "_COMMANDS", ())
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "XDG_CACHE_HOME", "PLAYWRIGHT_BROWSERS_PATH":
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def drafted(package, *arguments, **env):
    given = {"command": "npx", "args": [package, *arguments], "env": env}
    entry = Entry(("mcpServers",), "web", given, Path.home(), {}, False, Path.home() / ".mcp.json")
    return draft_server("web", read_invocation(entry), [])


def test_the_newest_download_is_found_and_no_browser_is_said_so(home):
    assert "npx playwright install chromium" in " ".join(drafted("@playwright/mcp").notes)
    downloads = home / ".cache/ms-playwright"
    program(downloads / "chromium-999/chrome-linux/chrome")
    newest = program(downloads / "chromium-1200/chrome-linux64/chrome")
    assert choose_browser(["--browser", "chrome"], {}, "/") == (newest, "")


def test_a_snap_or_a_missing_program_is_not_replaced_in_silence(home):
    program(home / ".cache/ms-playwright/chromium-1/chrome-linux/chrome")
    stub = program(home / "bin/chromium-browser", b"#!/bin/sh\nexec /snap/bin/chromium\n")
    for path in stub, str(home / "none"):
        browser, lack = choose_browser([f"--executablePath={path}"], {}, "/")
        assert browser is None and path in lack


def test_a_browser_among_your_files_brings_only_its_own_parts(home):
    browser = program(home / "Downloads/chrome")
    for name in "icudtl.dat", "resources.pak", "tax.pdf", "wallet.dat":
        (home / "Downloads" / name).touch()
    (home / "Downloads/locales").symlink_to(home)
    shown = {Path(part).name for part in browsers.parts_of(browser) if str(home) in part}
    assert shown == {"chrome", "icudtl.dat", "resources.pak"}


@pytest.mark.parametrize(
    ("package", "arguments", "env"),
    [
        ("@playwright/mcp@latest", ["--output-dir", "~/out"], {}),
        ("@playwright/mcp@latest", ["--user-data-dir=~/.config/chromium"], {}),
        ("@playwright/mcp@latest", ["--storage-state", "~/state.json"], {}),
        ("@playwright/mcp@latest", ["--extension"], {}),
        ("@playwright/mcp@latest", [], {"PLAYWRIGHT_MCP_CDP_ENDPOINT": "http://localhost:9222"}),
        ("chrome-devtools-mcp@latest", ["--browser-url=http://127.0.0.1:9222"], {}),
        ("chrome-devtools-mcp@latest", ["--userDataDir", "~/profile"], {}),
    ],
)
def test_import_leaves_out_your_folders_and_logins_and_says_so(home, package, arguments, env):
    browser = program(home / "chrome/chrome")
    draft = drafted(
        package, *arguments, "--isolated", "--executable-path", "~/chrome/chrome", **env
    )
    assert draft.table["args"] == ["--isolated", f"--executable-path={browser}"]
    assert not any(draft.table.get(key) for key in ("read", "write", "env", "home"))
    assert f"{[*arguments, *env][0].partition('=')[0]} is left out" in draft.notes[0]


def test_every_script_and_config_is_kept_as_code(home):
    files = [program(home / name) for name in ("a.js", "b.js", "c.js", "config.json")]
    a, b, c, config = files
    given = ["--init-script", a, b, f"--init-script={c}", "--config", config]
    table = drafted("@playwright/mcp", *given).table
    assert table["program"] == files and not table["read"] and not table["write"]
    assert table["args"] == [*(f"--init-script={one}" for one in (a, b, c)), f"--config={config}"]


def test_a_policy_that_attaches_to_your_own_browser_is_refused(tmp_path):
    rig = Rig(tmp_path)
    rig.write_policy('[servers.web]\nprofile = "playwright"\nargs = ["--cdp-endpoint", "x"]')
    done = rig.cli("policy", "check")
    assert done.returncode == 2 and "outside its sandbox" in done.stdout + done.stderr


def test_a_development_server_is_added_beside_the_web(tmp_path):
    rig = Rig(tmp_path)
    rig.write_policy('[servers.web]\nprofile = "playwright"\n')
    assert rig.cli("hosts", "web", "--accept", "localhost:3000").returncode == 0
    assert tomllib.loads(rig.policy.read_text())["servers"]["web"]["network"] == [
        "*",
        "localhost:3000",
    ]


def test_no_other_tool_can_plant_a_browser_or_a_part_of_one(tmp_path):
    with Rig(tmp_path) as rig:
        downloads = rig.home / ".cache/ms-playwright"
        downloads.mkdir(parents=True)
        browser = program(rig.home / "apps/chrome/chrome")
        rig.start(f"""
            declassifier.backend = "none"
            [servers.web]
            profile = "playwright"
            args = ["--executable-path", "{browser}"]
            [servers.files]
            write = ["~"]
            programs.touch = {{ command = ["touch", "{{file}}"], arguments.file = "path" }}
        """)
        files = downloads / "chromium-9999", rig.home / "apps/chrome/notes.pak", rig.home / "list"
        client = rig.client()
        for file in files:
            client.call("touch", {"file": str(file)})
        assert [file.exists() for file in files] == [False, False, True]


def handed(folder, text):
    saved = SavedFiles(str(folder), as_images=True, but=str(folder / "own"))
    return saved.included([{"type": "text", "text": text}])


def test_a_saved_file_of_any_name_comes_back_and_its_path_does_not(tmp_path):
    chance = random.Random(7)
    forms = ("- [Snapshot]({})", 'Downloaded to "{}"', "Saved to {}.", "Reports: {}, and more")
    for number in range(200):
        name = "".join(chance.choices("ab (),.#é'", k=chance.randint(0, 12)))
        file = tmp_path / f"n{name}{number}.txt"
        file.write_text(f"``` body {number}")
        [block] = handed(tmp_path, chance.choice(forms).format(file))
        assert f"````\n``` body {number}\n````" in block["text"]
        assert str(tmp_path) not in block["text"]


def test_only_new_lines_of_a_log_are_given_and_other_files_are_attached(tmp_path):
    (tmp_path / "console.log").write_text("one\ntwo\nthree\n")
    (tmp_path / "page.pdf").write_bytes(b"%PDF\0")
    text, pdf = handed(tmp_path, f"New: {tmp_path}/console.log#L2-L3\n[PDF]({tmp_path}/page.pdf)")
    assert "```\ntwo\nthree\n```" in text["text"]
    assert base64.b64decode(pdf["resource"]["blob"]) == b"%PDF\0"


def test_a_link_is_not_followed_and_a_huge_file_is_left_out_aloud(tmp_path):
    (tmp_path / "link.txt").symlink_to("/etc/passwd")
    text = f"{tmp_path}/link.txt {tmp_path}/none.txt"
    assert handed(tmp_path, text) == [{"type": "text", "text": text}]
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    assert "left that file out" in json.dumps(handed(tmp_path, f"{tmp_path}/huge.txt"))
