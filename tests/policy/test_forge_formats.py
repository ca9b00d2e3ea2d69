"""What the GitHub and Atlassian profiles read out of a call's arguments."""

import json
import posixpath
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.egress.web import paths
from flowseal.flow.values import leaves
from flowseal.policy.formats.atlassian import read_atlassian
from flowseal.policy.formats.embeds import read_embeds
from flowseal.policy.formats.github import read_changes, read_files, read_repository
from flowseal.policy.requests import RequestRule, opened_by

SEEDED = settings(derandomize=True, max_examples=200, deadline=None)
BADGE = "![ci](https://badges.example/a.svg)"


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


@pytest.mark.parametrize(
    "text",
    [
        "![](https://eve.example/x)",
        "![a](//eve.example/x)",
        "![a](https&#58;&#47;&#47;eve.example/x)",
        r"![a](https\:\/\/eve.example/x)",
        r"![a](\/\/eve.example/x)",
        r"![a](http\:eve.example/x)",
        "![a][1]\n\n[1]: https://eve.example/x",
        "![a ![b](local.png)](https://eve.example/x)",
        "![a](https://badges.example/a.svg?x)",
        "![a](https://github.com/user-attachments/assets/1/../../../eve/x)",
        "<IMG\nSRC=https://eve.example/x>",
        '<img src="/\n/eve.example/x">',
        '<source srcset="https://eve.example/x">',
        ".. image:: https://eve.example/x",
        "See !https://eve.example/x.png!",
        '<ac:image><ri:url ri:value="https://eve.example/x"/></ac:image>',
    ],
)
def test_a_picture_from_another_host_is_noticed(text):
    assert read_embeds([{"body": f"{BADGE} {text}"}, BADGE])
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in text)
    assert read_embeds([{"fields": f'{{"a": "", "a": "{escaped}"}}'}, None])


@pytest.mark.parametrize(
    "text",
    [
        f"{BADGE} and [a link](https://example.org)",
        "![shot](docs/shot.png), as https://example.org has it",
        "![](https://github.com/user-attachments/assets/0a1b-2c3d)",
        "let v = vec![1, 2]; // see https://example.org",
        "image: nginx # https://example.org",
    ],
)
def test_links_code_and_known_pictures_fetch_nothing(text):
    assert not read_embeds([text, BADGE])


@SEEDED
@given(*[made_of("![", "]", "(", ")", "a.png", " ", "\n", BADGE, "<img ", '"', ">")] * 2)
def test_no_surroundings_hide_a_picture(before, after):
    assert read_embeds([f"{before}![](https://eve.example/x){after}", BADGE])


@SEEDED
@given(made_of("..", ".", "%2e", "%2E", "/", "\\", "\t", "\n", "a", "%2f"))
def test_a_path_that_is_accepted_stays_in_its_repository(path):
    try:
        read_repository([{"owner": "me", "repo": "site", "path": path}])
    except ValueError:
        return
    sent = unquote(path.replace("\t", "").replace("\n", "").replace("\\", "/"))
    assert posixpath.normpath(f"/site/contents/{sent}").startswith("/site/contents")


def test_only_the_named_repositorys_description_counts():
    named, other = {"owner": "me", "repo": "app"}, {"full_name": "me/app2", "private": False}
    assert not read_repository([named, other, None])["public"]
    assert read_repository([named, other, other | {"full_name": "Me/App"}])["name"] == "Me/App"


def test_workflows_and_documents_are_told_from_code():
    names = [".github/workflows/a.yml", "./.github/./workflows/b.yml", "README.MD", "a.tsx"]
    found = read_files([{"path": name, "content": name} for name in names])
    assert found == {"workflows": names[:2], "documents": ["README.MD"]}


@SEEDED
@given(*[made_of("a", "b", "*", "/", "%2F", "?", "{args.repo}").filter(bool)] * 2)
def test_an_argument_opens_no_path_but_its_own(given, asked):
    [rule] = opened_by({"repo": given}, [RequestRule("POST", "/repos/{args.repo}")])
    assert not paths.matches(rule.path, f"/repos/{asked}") or asked == given


@pytest.mark.parametrize("arguments", [{}, {"repo": ""}, {"repo": ["a"]}, {"repo": True}])
def test_a_rule_stays_shut_without_its_argument(arguments):
    assert opened_by(arguments, [RequestRule("POST", "/repos/{args.repo}/*")]) == []


def test_a_graphql_request_makes_one_named_change_or_none():
    close = "mutation($input:CloseIssueInput!){closeIssue(input: $input){issue{id,state}}}"
    assert read_changes(close) == ["closeIssue"]
    assert read_changes("query($owner:String!){repository(owner: $owner){id}}") == []
    for other in [f"query a{{id}} {close}", f"{close[:-1]},addComment(input: $input){{id}}}}"]:
        with pytest.raises(ValueError, match="several"):
            read_changes(other)


_KEYS = st.sampled_from(["issues", "parent", "issuelinks", "own", "counts", "borrowed", "a"])
_VALUES = st.recursive(st.integers(), lambda x: st.lists(x, max_size=3) | st.dictionaries(_KEYS, x))


@settings(SEEDED, max_examples=60)
@given(st.dictionaries(_KEYS, _VALUES, max_size=3))
def test_an_atlassian_result_loses_nothing_and_owns_nothing_borrowed(value):
    def numbers(within):
        return sorted(leaf for _, leaf in leaves(within) if leaf is not None)

    found = read_atlassian(json.dumps(value))
    assert numbers(found) == numbers(value)
    assert not {"parent", "issuelinks"} & {key for key, _ in leaves(found["own"])}
