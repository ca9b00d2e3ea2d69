"""What the manual points to exists, and its example policies load."""

import re
import textwrap
from pathlib import Path

import pytest

from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
from flowseal.selftest.probes import CLASSES

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PROFILES = sorted(ROOT.glob("tool_sandboxes/*.toml"))
SOURCES = ("runtime", "scripts", "tests", "policies", "protos", "tool_sandboxes")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def example_policies():
    for page in PAGES:
        examples = [text for kind, text in FENCED.findall(page.read_text()) if kind == "toml"]
        for number, text in enumerate(examples, 1):
            yield pytest.param(text, id=f"{page.name}-{number}")
    for profile in PROFILES:
        text = textwrap.dedent(
            "".join(re.findall(r"^#(   \S.*=.*\n|   \[.*\n)", head(profile), re.M))
        )
        if "profile =" in text:
            yield pytest.param(
                text if "[servers" in text else f"[servers]\n{text}", id=profile.name
            )


def head(profile):
    """A profile's opening comment, up to its first list."""
    return re.match(r"(#(?! -).*\n)*", profile.read_text())[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_leads_to_a_file_and_heading(page):
    links = re.findall(r"\]\((?!https://)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(link, page.parent, page)] == []


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    unlinked = [page.name for page in PAGES if f"]({page.relative_to(ROOT)})" not in readme]
    assert unlinked == ["README.md"]


def test_every_page_that_the_source_names_exists():
    files = [
        file
        for folder in SOURCES
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and file.suffix in ("", ".py", ".toml", ".proto")
    ]
    named = {
        link for file in files for link in re.findall(r"docs/[\w-]+\.md[#\w-]*", file.read_text())
    }
    assert named
    assert [link for link in named if not leads_somewhere(link, ROOT)] == []


def test_every_promise_names_tests_and_probes_that_exist():
    section = prose(ROOT / "docs/threat-model.md").partition("|---|---|\n")[2].partition("\n\n")[0]
    classes = {probe_class.name for probe_class in CLASSES}
    for row in section.split("\n"):
        held_by = row.split("|")[2]
        tests = re.findall(r"`(.+?)`", held_by)
        assert tests, row
        assert [test for test in tests if not (ROOT / "tests" / test).exists()] == []
        assert set(re.findall(r"\*(.+?)\*", held_by)) <= classes


@pytest.mark.parametrize("text", list(example_policies()))
def test_every_example_policy_loads(text, tmp_path, monkeypatch):
    home = tmp_path.resolve()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for name in re.findall(r'"~/([^":]+)', text):
        path = home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix or path.name == "python":
            path.touch()
        else:
            path.mkdir(exist_ok=True)
    (home / "policy.toml").write_text(text)
    assert load_policy(home / "policy.toml", StateFolder(home / "state"))
