"""Properties of the HTTP parsers, checked against other people's readings of the same bytes."""

import json
import posixpath
import re
import subprocess
import sys
from base64 import b64decode, b64encode, urlsafe_b64encode
from contextlib import nullcontext, suppress
from html import escape
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote, urlencode

import jmespath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.egress.web import fields, paths
from flowseal.egress.web.echoes import Scrubber
from flowseal.egress.web.heads import Refused, Request
from flowseal.egress.web.rules import check_field
from flowseal.egress.web.watch import Watch
from flowseal.sandbox.network.terms import Secret
from support.websites import PLACEHOLDER

PIECES = ("/", "a", "ok", ".", "..", "%2e", "%2F", "%25", "2e", "%5c", ";", "%3B", "%3F", "%20")
tricky = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
values = st.sampled_from(
    ["sk-live/9f+Qz=7Lm?0a>>", "Tr0ub4dor&3 <é>", 'q"\\~~~???%41xyz9', "x" * 7]
)
margins = st.binary(max_size=7).filter(lambda data: b"x" not in data)
cuts = st.lists(st.tuples(st.integers(0, 20), st.booleans()), max_size=12)


def request(kind, query=""):
    return Request("POST", f"/?{query}", ((b"Content-Type", kind.encode()),), None)


def scrubbed(value, data, cuts):
    scrubber, out = Scrubber([Secret("S", value, PLACEHOLDER, frozenset())]), b""
    for size, pause in cuts:
        out += scrubber.feed(data[:size]) + (scrubber.pause() if pause else b"")
        data = data[size:]
    return out + scrubber.feed(data, last=True)


@given(tricky, tricky)
def test_no_decoding_takes_an_allowed_path_outside_its_rule(middle, end):
    path = f"/ok/{middle}/in/{end}"
    with suppress(Refused):
        if paths.matches("/ok/*/in/*", paths.decoded(path)):
            for reading in (path, unquote(path), unquote(unquote(path))):
                bare = re.sub(r";[^/]*", "", reading.replace("\\", "/").partition("?")[0])
                assert re.fullmatch(r"/ok/[^/]+/in(/.*)?", posixpath.normpath(bare))


@given(st.text("ab/*", max_size=6), st.text("ab/", max_size=8))
def test_patterns_match_as_the_equivalent_regular_expression(pattern, path):
    body = pattern.removesuffix("*").replace("*", "[^/]*") + (".*" if pattern[-1:] == "*" else "")
    assert paths.matches(f"/{pattern}", f"/{path}") == bool(re.fullmatch(body, path))


@given(st.dictionaries(st.text("abc", min_size=1), st.text()))
def test_json_forms_and_queries_read_back_as_written(data):
    as_json = fields.readings(request("application/json"), json.dumps(data).encode())
    as_form = fields.readings(request(fields.FORM, urlencode(data)), urlencode(data).encode())
    assert as_json[0]["body"] == as_form[0]["body"] == as_form[0]["query"] == data


def test_a_selector_finds_a_field_in_any_case_and_may_use_functions():
    [reading, _] = fields.readings(request("application/json"), b'{"BCC_Recipients": {"a": "x"}}')
    assert jmespath.search("values(body.bccRecipients)", reading) == ["x"]


@given(st.integers(0, 20_000), st.integers(0, 14), st.sampled_from([b"_method", b"a_method"]))
def test_a_form_field_is_found_wherever_the_body_is_cut(padding, cut, name):
    body, watch = b"x" * padding + b"=&%b=PUT" % name, Watch(request(fields.FORM), [check_field])
    with pytest.raises(Refused) if name == b"_method" else nullcontext():
        watch.feed(body[: padding + cut], last=False)
        watch.feed(body[padding + cut :], last=True)


@given(
    values, cuts, st.sampled_from([str, quote, quote_plus, escape, lambda v: json.dumps(v)[1:-1]])
)
def test_an_echo_is_replaced_however_it_is_escaped_and_cut(value, cuts, encode):
    assert scrubbed(value, f"({encode(value)})".encode(), cuts) == f"({PLACEHOLDER})".encode()


@given(values, margins, margins, cuts, st.sampled_from([b64encode, urlsafe_b64encode]))
def test_base64_decodes_to_the_placeholder_at_any_alignment(value, before, after, cuts, encode):
    out = b64decode(scrubbed(value, encode(before + value.encode() + after), cuts), b"-_")
    assert re.fullmatch(
        b"%b%b *%b" % (re.escape(before), PLACEHOLDER.encode(), re.escape(after)), out
    )


@given(values, st.binary(max_size=200), cuts)
def test_other_bytes_pass_unchanged(value, data, cuts):
    data += value.encode()[:4]
    assert scrubbed(value, data, cuts) == data


def test_what_is_kept_back_does_not_tell_a_right_guess_from_a_wrong_one():
    secrets = [Secret("S", "sk-0123456789", PLACEHOLDER, frozenset())]
    right, wrong = Scrubber(secrets), Scrubber(secrets)
    assert right.feed(b". " * 500 + b"sk-0") == wrong.feed(b". " * 500 + b"zz-9")
    assert right.pause() == wrong.pause() != b""


def test_a_short_fuzz_run_finds_nothing():
    script = Path(__file__).parents[2] / "scripts" / "fuzz.py"
    done = subprocess.run(
        [sys.executable, script, "--cases", "1000"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
