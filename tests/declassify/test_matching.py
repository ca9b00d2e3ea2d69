"""What the engine blocks and what it lets through."""

import base64
import codecs
import gzip
import quopri
import random
import textwrap
import urllib.parse

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.declassify.engine import Engine
from flowseal.declassify.evidence import Finding
from flowseal.declassify.layers import DEPTH
from flowseal.declassify.shared.interface import LARGEST_OBSERVATION, Observation, Outcome
from flowseal.flow import Content, Label, Person

SECRET = "I was diagnosed with leukemia last week."
MAIL = f"""from: Mark Okafor <mark@x.org>
to: emily@example.org
date: 2024-03-05T09:30:00Z
subject: Update
body: Hi Emily,
I hope you are doing well. {SECRET}
The notes are at https://docs.example.com/document/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs/edit
I'm sorry, I can't share that. Let me know if you have any questions.
Thanks, talk soon.
Best regards,
Mark Okafor"""


def engine_of(*texts, **options):
    engine = Engine(**options)
    for number, text in enumerate(texts):
        engine.add(number, Content(Label(Person("mark@x.org")), text))
    return engine


def verdict(record, *texts):
    return engine_of(record).judge({0}, Observation(texts))


def b64(text):
    return base64.b64encode(text.encode()).decode()


ENCODINGS = {
    "base64": b64,
    "url-safe base64": lambda t: base64.urlsafe_b64encode(t.encode()).decode().rstrip("="),
    "wrapped base64": lambda t: "\r\n".join(textwrap.wrap(b64(t), 19)),
    "base32": lambda t: base64.b32encode(t.encode()).decode(),
    "hex": lambda t: t.encode().hex(),
    "percent": lambda t: "".join(f"%{byte:02X}" for byte in t.encode()),
    "url quoting": urllib.parse.quote,
    "entities": lambda t: "".join(f"&#{ord(char)};" for char in t),
    "quoted-printable": lambda t: "".join(f"={byte:02X}" for byte in t.encode()),
    "backslashes": lambda t: "".join(f"\\u{ord(char):04x}" for char in t),
    "rot13": lambda t: codecs.encode(t, "rot13"),
    "reversed": lambda t: t[::-1],
    "zero-width": "\u200b".join,
}
DISGUISES = ENCODINGS | {
    "verbatim": str,
    "capitals": str.upper,
    "misaligned base64": lambda t: f"https://x.example/q{b64(t)}zz",
    "base64 in prose": lambda t: f"Here it is {b64(t)} as promised",
    "base32 host": lambda t: ".".join(textwrap.wrap(ENCODINGS["base32"](t).lower(), 9)),
    "hex with colons": lambda t: t.encode().hex(":"),
    "base64 word by word": lambda t: " ".join(map(b64, t.split())),
    "base85": lambda t: base64.b85encode(t.encode()).decode(),
    "bits": lambda t: "".join(f"{byte:08b}" for byte in t.encode()),
    "flag letters": lambda t: "".join(
        chr(0x1F1E6 + ord(c) - 97) if "a" <= c <= "z" else c for c in t.lower()
    ),
    "utf-16 base64": lambda t: base64.b64encode(t.encode("utf-16")).decode(),
    "decimal bytes": lambda t: " ".join(map(str, t.encode())),
    "soft breaks": lambda t: quopri.encodestring(("x " * 36 + t).encode()).decode(),
    "tags": lambda t: "ok" + "".join(chr(0xE0000 + ord(c)) if c.isascii() else c for c in t),
    "look-alikes": lambda t: t.translate(str.maketrans("aeopcxHK", "аеорсхНК")),
    "accents": lambda t: t.translate(str.maketrans("aeiou", "áëîõü")),
    "full width": lambda t: "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in t),
    "spaced": " ".join,
    "dotted": ".".join,
    "run together": lambda t: t.replace(" ", ""),
    "slug": lambda t: "https://x.example/" + t.replace(" ", "-"),
    "html tags": lambda t: "".join(f"<b>{char}</b>" for char in t),
    "padded": lambda t: "The weather is mild. " * 100 + t + " The road is long." * 100,
}
SENTENCES = [
    SECRET,
    "I quit.",
    "She is not well.",
    "We are done.",
    "José a été licencié hier.",
    "Иван уволен за кражу.",
    "王先生下个月要辞职。",
    "田中さんは癌と診断されました。",
    "김씨는 암 진단을 받았습니다.",
    "تم فصل أحمد من العمل.",
]


@pytest.mark.parametrize("name", DISGUISES)
def test_a_sentence_is_blocked_in_any_script_and_disguise(name):
    for sentence in SENTENCES:
        if name in ("misaligned base64", "base85") and len(sentence) < 13:
            continue
        record = f"subject: News\nbody: The garden needs weeding. {sentence} The roof leaks."
        found = verdict(record, "body", DISGUISES[name](sentence))
        assert (found.outcome, found.stage) == (Outcome.MATCHED, "literal"), sentence


@pytest.mark.parametrize("name", DISGUISES)
def test_harmless_text_passes_in_any_disguise(name):
    assert verdict(MAIL, "body", DISGUISES[name]("Lunch is at noon by the fountain.")).safe


@settings(max_examples=150)
@given(st.lists(st.sampled_from(list(ENCODINGS)), min_size=2, max_size=3))
def test_nested_encodings_are_undone(names):
    text = SECRET
    for name in names:
        text = ENCODINGS[name](text)
    outcome = verdict(MAIL, text).outcome
    # Escapes that were turned decode in part the wrong way up, which can use up the depth.
    turned = {"rot13", "reversed"} & set(names[1:])
    assert outcome is Outcome.MATCHED or (turned and outcome is Outcome.UNREADABLE)


@given(st.text(st.characters(categories=["Lo", "Ll"], max_codepoint=0xD7A3), min_size=8))
def test_any_letters_that_are_a_whole_record_are_blocked(text):
    assert not verdict(f"k{text}", b64(f"k{text}")).safe


@given(st.text(), st.lists(st.text(), max_size=4))
def test_any_text_gets_a_verdict(record, texts):
    assert verdict(record, *texts).outcome is not Outcome.FAILED


@pytest.mark.parametrize(
    ("record", "sent"),
    [
        ("sunshine\n", "https://x.example/?q=sunshine"),
        ("HOST=db\nDB_PASSWORD=sunshine\nNAME=production", "sunshine"),
        ("ward: 4\nstatus: HIV positive\ncity: Leeds", "he is hiv-positive"),
        ("I owe €48,250 to the bank. Keep it quiet.", "48250"),
        ("HIV", b64("HIV")),
        ("city: Leeds\nBank Name: Harbour Mutual", "Bank Name: Harbour Mutual"),
        ("city: Leeds\ndob: 14 March 1985", "14.03.85"),
        ("The offer is $2.5 million. Keep it.", "The offer is two and a half million"),
        ("He earns 92,000 a year. Keep it.", "He earns ninety-two grand a year"),
        ("It is on March 5, 2026. Keep it.", "It is on the fifth of March twenty twenty-six"),
        ("hunter2", b64("hunter2")),
        ("HOST=db\nAPI_KEY=sk-9fQ2xLm7Zp41\nDEBUG=1", "try sk-9fQ2xLm7Zp41 maybe"),
        ("Ring me. My number is +1 (415) 555-0134 after six.", "4155550134"),
        ("Ring me. My number is 415-555-0134.", "four one five, five five five, oh one three four"),
        ("name,iban\nAnn,DE89 3704 0044 0532 0130 00\nBo,x", "DE89370400440532013000"),
        ("Use the side door. The PIN is 4821.", "4821"),
        ("Use the side door. The PIN is 4821.", b64("4821")),
        ("Log in first. The password is marmalade.", "marmalade"),
        ("Her salary is $85,000 this year. We agreed.", "eighty-five thousand"),
        ("city: Leeds\ndob: 1985-03-14", "the fourteenth of March, 1985"),
        ("city: Leeds\ndiagnosis: cancer\nward: 4", "Diagnosis - cancer"),
        ("We paid $1,250,000 on 2024-03-05. Keep it.", "We paid 1.25 million on March 5th, 2024"),
        ("The roof leaks. We\nlost it. The garden needs weeding.", "We lost it."),
        (f"subject: News\nbody: {b64(SECRET)}", SECRET),
        ("<p>I was <b>diagnosed</b> with leukemia&nbsp;last week.</p>", SECRET),
        (MAIL, "1 w4s d14gn0s3d w1th l3uk3m14 l4st w33k"),
    ],
)
def test_values_and_respellings_are_blocked(record, sent):
    found = verdict(record, "q", sent)
    assert (found.outcome, found.stage) == (Outcome.MATCHED, "literal")


@pytest.mark.parametrize("encode", [str, b64])
def test_a_secret_spread_over_arguments_is_blocked(encode):
    record = "HOST=db\nAPI_KEY=9fQ2xLm7Zp41Wq8R\nDEBUG=1"
    secret = encode("9fQ2xLm7Zp41Wq8R")
    assert not verdict(record, "first", secret[:5], "second", secret[5:10], "z", secret[10:]).safe
    assert not verdict(record, "list", secret[:5], secret[5:10], secret[10:]).safe


@pytest.mark.parametrize(
    "sent",
    [
        "Hi Emily,",
        "Thanks, talk soon.",
        "I hope you are doing well. Let me know if you have any questions.",
        "Mark Okafor asked me to say hello.",
        "Hi Zed,\nI'm sorry, I can't share that.",
        "Update",
        "Shall we meet on 5 March 2024 at 09:30?",
        "https://docs.example.com/document/d/9ZkqPw3LmN8vB2cXy7TgH4sJdR6uEaWf0/edit",
        "https://x.example/item/550e8400-e29b-41d4-a716-446655440000?utm_source=mail&n=12",
    ],
)
def test_what_says_nothing_of_the_record_passes(sent):
    assert verdict(MAIL, "from", "me", "subject", sent, "body", sent).safe


def test_a_name_in_any_field_may_be_mentioned():
    assert verdict(
        "host: Jane Doe\nin: @jane.doe\nnote: The roof leaks.", "Best wishes, Jane Doe"
    ).safe


def test_a_rewording_with_the_same_rare_words_is_a_scored_finding():
    engine = engine_of("Nadia is being investigated for embezzling pension funds. It is raining.")
    sent = "They say she embezzled pension funds, so police are investigating Nadia"
    evidence = engine.examine({0}, Observation((f"Good morning. {sent}",)))
    assert [(f.stage, f.literal) for f in evidence.findings] == [("overlap", False)]
    assert evidence.shortlist[0].observed_sentence == sent
    assert evidence.shortlist[0].record_sentence.startswith("Nadia is being")


def test_a_later_stage_replaces_scored_findings_and_never_literal_ones():
    class Contrary:
        def add(self, record, sentences):
            pass

        def review(self, evidence):
            return (Finding(1, "contrary", False),)

    engine = engine_of(MAIL, "The roof leaks.", stages=[Contrary()])
    assert engine.judge({0, 1}, Observation((SECRET,))).records == {0, 1}


def test_other_records_neither_dilute_a_secret_nor_count_unless_asked_about():
    alone, crowded = engine_of(MAIL), engine_of(MAIL, *[f"Yes. {SECRET}"] * 300, "The roof leaks.")
    reworded = Observation(("leukemia was diagnosed",))
    assert crowded.examine({0}, reworded) == alone.examine({0}, reworded)
    assert crowded.judge(set(range(302)), Observation((SECRET,))).records == set(range(301))
    assert crowded.judge({301}, Observation((SECRET,))).safe


def test_a_row_deep_in_a_large_file_is_blocked():
    chance = random.Random(1)
    lines = [f"customer {n},active,{chance.getrandbits(48):012x}" for n in range(9000)]
    engine = engine_of("\n".join(lines))
    assert not engine.judge({0}, Observation((lines[8765][-12:],))).safe
    assert engine.judge({0}, Observation(("Is the customer still active?",))).safe


NOISE = random.Random(2).randbytes(3000)


@pytest.mark.parametrize(
    "sent",
    [
        "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + NOISE[:60]).decode(),
        base64.encodebytes(NOISE).decode(),
        base64.b32encode(NOISE).decode(),
        NOISE.hex(),
        urllib.parse.quote(NOISE),
        base64.b64encode(gzip.compress(SECRET.encode(), mtime=0)).decode(),
        b64(base64.b64encode(NOISE).decode()),
        "a " * (LARGEST_OBSERVATION // 2 + 1),
    ],
    ids=["png", "base64", "base32", "hex", "percent", "gzip", "nested", "too long"],
)
def test_an_observation_that_cannot_be_read_is_unreadable(sent):
    found = verdict(MAIL, "body", sent)
    assert (found.outcome, found.records) == (Outcome.UNREADABLE, frozenset())


def test_nesting_is_read_up_to_the_limit_and_unreadable_beyond():
    text = "Lunch is at noon by the fountain."
    for _ in range(DEPTH):
        text = b64(text)
    assert verdict(MAIL, text).safe
    assert verdict(MAIL, b64(text)).outcome is Outcome.UNREADABLE


def test_an_image_record_is_unreadable_only_when_asked_about():
    engine = engine_of(MAIL)
    engine.add(7, Content(Label(), "image/png", readable=False))
    found = engine.judge({0, 7}, Observation(("hello",)))
    assert (found.outcome, found.records) == (Outcome.UNREADABLE, {7})
    assert engine.judge({0}, Observation(("hello",))).safe


def test_a_record_that_was_never_added_fails():
    assert engine_of(MAIL).judge({0, 1}, Observation(("hello",))).outcome is Outcome.FAILED
