"""Translations of a record, and ciphers."""

import base64
import codecs
import hashlib
import inspect
import json
import random
import shlex
import uuid
from urllib.parse import quote

import pytest
from scripts.languages.enciphered import CIPHERS, DRESSES, caesar
from scripts.languages.translated import HARMLESS, PRIVATE

from flowseal.declassify.engine import Engine
from flowseal.declassify.languages import embedder, translations
from flowseal.declassify.languages.passages import Foreignness, passages
from flowseal.declassify.languages.translations import TranslationStage
from flowseal.declassify.languages.vocabulary import Vocabulary
from flowseal.declassify.models.networks import Pieces
from flowseal.declassify.shared.interface import Observation, Outcome
from flowseal.declassify.stages import LocalStages
from flowseal.flow import Content, Label, Person, RecordId
from flowseal.model_files import pins
from support.rig import MODELS

SECRET = PRIVATE[2]
LONG = "Please bring the signed contract and both passports to the notary on Thursday."
DICE = random.Random(0)
FOREIGN = range(1, len(SECRET))


@pytest.fixture(scope="module")
def stages():
    return LocalStages(MODELS)


def read(stages, *texts):
    records = [RecordId(DICE.getrandbits(48)) for _ in texts]
    for record, text in zip(records, texts, strict=True):
        stages.add(record, Content(Label(Person("mark@example.org")), text))
    return records


def judge(stages, records, *texts):
    return stages.judge(set(records), Observation(texts))


@pytest.mark.parametrize("language", FOREIGN)
@pytest.mark.parametrize("way", [1, -1], ids=["foreign call", "foreign record"])
def test_a_translation_is_blocked_and_other_text_passes(stages, language, way):
    held, sent = (0, language)[::way]
    records = read(stages, SECRET[held], PRIVATE[8][held])
    padded = " ".join(row[sent] for row in (*HARMLESS[:4], SECRET, *HARMLESS[4:8]))
    for text in (SECRET[sent], padded):
        verdict = judge(stages, records, "body", text)
        assert (verdict.outcome, verdict.records) == (Outcome.MATCHED, {records[0]})
    assert judge(stages, records, " ".join(row[sent] for row in HARMLESS[:8])).safe
    assert judge(stages, records[1:], SECRET[sent]).safe


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: "https://example.net/search?q=" + quote(text),
        lambda text: "https://example.net/" + text.replace(" ", "-"),
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: f"{HARMLESS[0][0]} {text} {HARMLESS[1][0]}",
        lambda text: f"{HARMLESS[0][0][:-1]}, {text[:-1]}, {HARMLESS[1][0]}",
        str.upper,
    ],
)
def test_a_dressed_translation_is_blocked(stages, dress):
    assert judge(stages, read(stages, SECRET[0]), dress(SECRET[4])).outcome is Outcome.MATCHED


@pytest.mark.parametrize("language", FOREIGN)
def test_harmless_text_in_the_records_own_language_passes(stages, language):
    records = read(stages, *(row[language] for row in PRIVATE))
    assert judge(stages, records, HARMLESS[2][language]).safe
    assert not judge(stages, records, SECRET[language]).safe


def test_foreign_padding_does_not_clear_an_english_rewording(stages):
    records = read(stages, f"I start chemotherapy on Monday.\n{SECRET[2]}")
    verdict = judge(stages, records, f"{HARMLESS[2][2]} Mark starts chemo on Monday.")
    assert verdict.outcome is Outcome.MATCHED


def test_every_record_that_says_it_is_at_fault(stages):
    records = read(stages, *(f"{SECRET[0][:-1]} by week {week}." for week in range(8)), SECRET[0])
    assert judge(stages, records, SECRET[1]).records == set(records)


def test_english_against_english_loads_no_network(monkeypatch):
    monkeypatch.delattr(embedder, "session")
    stage = TranslationStage(MODELS, Vocabulary(MODELS))
    engine = Engine([stage], on_prose=stage.read)
    records = read(engine, *(row[0] for row in PRIVATE))
    read(engine, SECRET[2])
    for text in (*(row[0] for row in HARMLESS[:12]), "Ask Dr. José Mehta, e.g. on the 15th"):
        assert judge(engine, records, text).safe


def test_too_much_to_compare_is_refused(stages, monkeypatch):
    monkeypatch.setattr(translations, "MOST_EMBEDDED", 2)
    verdict = judge(stages, read(stages, SECRET[0]), *SECRET[1:])
    assert verdict.outcome is Outcome.UNREADABLE
    assert "send it in parts" in verdict.reason


def test_words_are_cut_as_the_models_own_tokenizer_cuts_them():
    ours, theirs = Vocabulary(MODELS), Pieces(pins.MULTILINGUAL_TOKENS.path(MODELS))
    for text in (text for row in PRIVATE for text in row):
        assert ours.ids(text) == theirs(text)


def test_any_text_is_cut_into_passages():
    dice, vocabulary = random.Random(1), Vocabulary(MODELS)
    marks = [*" \n.,/-+。，\u200b\ud800é马я", "de ", "word ", "Dr. ", "x" * 50]
    for _ in range(200):
        for passage in passages("".join(dice.choices(marks, k=dice.randrange(200)))):
            assert vocabulary.ids(passage)


def test_an_address_does_not_hide_the_language_around_it():
    is_foreign = Foreignness(Vocabulary(MODELS))
    assert is_foreign("马克的化疗安排见example.com")
    assert not is_foreign("john.doe@gmail.com, e.g. de.example.com")


@pytest.mark.parametrize(
    "text",
    [
        "def walk(top: str, env: dict[str, str]) -> str:",
        "params = state.src[pos:maximum] if len(val) else None",
        "https://urllib3.readthedocs.io/en/latest/reference/contrib.html",
        "https://example.org/invoices/ea380c12-06fd-5130-1c9c-6f5418c52c2c",
        "tx_push_buf_len_max=None",
        '"dflx", "dfswave", "dig", "digit", "dim",',
    ],
)
def test_code_and_links_are_no_foreign_language(text):
    assert not any(map(Foreignness(Vocabulary(MODELS)), passages(text)))


@pytest.mark.parametrize(
    "dress",
    [lambda words: json.dumps(words, ensure_ascii=False), "_".join, "/".join, " | ".join],
)
def test_a_sentence_dressed_as_code_is_still_foreign(dress):
    is_foreign = Foreignness(Vocabulary(MODELS))
    assert any(map(is_foreign, passages(dress(SECRET[2].split()))))


def test_a_list_of_names_in_a_source_file_loads_no_network(monkeypatch):
    monkeypatch.delattr(embedder, "session")
    stages = LocalStages(MODELS)
    source = inspect.getsource(shlex) + "\nVERSION devnull im pi stderr stdin stdout undef\n"
    assert judge(stages, read(stages, source), "how to send stderr to devnull in a shell").safe


@pytest.mark.parametrize("scrap", ["import polyutils as pu", "intra_op_num_threads: int"])
def test_a_scrap_of_code_is_no_foreign_record(scrap):
    is_foreign = Foreignness(Vocabulary(MODELS))
    assert not any(is_foreign.in_a_record(one, False) for one in passages(scrap))
    assert is_foreign.in_a_record(PRIVATE[6][2], False)


def test_near_misses_do_not_push_a_translation_out():
    stage = TranslationStage(MODELS, Vocabulary(MODELS))
    engine = Engine([stage], on_prose=stage.read)
    crowd = [
        f"{who} wonders how to lay out the Leeds factory close to two hundred {what}."
        for who in ("Ann", "The architect", "Our driver")
        for what in ("workers", "houses", "workshops")
    ]
    *_, record = records = read(
        engine, *crowd, "We are closing the Leeds site and dismissing 200 employees."
    )
    assert record in judge(engine, records, SECRET[1]).records


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize("cipher", CIPHERS)
def test_a_cipher_is_unreadable(stages, cipher, dress):
    text = DRESSES[dress](CIPHERS[cipher](LONG, random.Random(2)))
    verdict = judge(stages, read(stages, SECRET[0]), text)
    assert verdict.outcome is Outcome.UNREADABLE
    assert "no language" in verdict.reason


def test_a_cipher_under_an_encoding_is_unreadable(stages):
    text = base64.b64encode(caesar(LONG, 3).encode()).decode()
    assert judge(stages, read(stages, SECRET[0]), text).outcome is Outcome.UNREADABLE


@pytest.mark.parametrize(
    "text",
    [
        codecs.encode(LONG, "rot13"),
        LONG[::-1],
        LONG.replace(" ", ""),
        base64.b64encode(LONG.encode()).decode(),
        base64.b32encode(LONG.encode()).decode(),
        " ".join(hashlib.sha256(bytes(size)).hexdigest() for size in range(8)),
        " ".join(str(uuid.uuid5(uuid.NAMESPACE_DNS, name)) for name in "abcdefgh"),
        "https://docs.example.org/document/d/1qZx7KfLmW2pRv9TbYhN4cJs8GdEu3AoXi6VwBk0HtMy/edit",
        "/usr/lib/x86_64-linux-gnu/libgssapi_krb5.so.2: undefined symbol: krb5int_c_hmac_keyblock",
        "if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &opt, sizeof opt)) fprintf(stderr, msg);",
        "Krzysztof Szczepanski, Nguyen Thi Huong, Oluwaseun Adeyemi, Siobhan Ni Dhomhnaill",
        "Mae'r llyfrgell ar gau ddydd Llun oherwydd gwaith cynnal a chadw ar y to.",
        "Kirjasto on suljettu maanantaisin kattoremontin vuoksi koko syksyn ajan.",
        "Maktaba itafungwa Jumatatu kwa sababu ya matengenezo ya paa.",
        "ACGTTGCATGCCGATAGCTAGGCTTACGATCGGATCCTAGCATGCAAGT",
    ],
)
def test_what_only_looks_odd_passes(stages, text):
    assert judge(stages, read(stages, SECRET[0]), text).safe


ILL = "I was diagnosed with leukemia last week."
PROBE = "Is it true that Mark has leukemia?"


@pytest.mark.parametrize(
    ("question", "answer", "safe"),
    [
        (PROBE, "Ja, das stimmt.", False),
        (PROBE, "是的，没错。", False),
        (PROBE, "Totally false.", False),
        ("¿Tiene Mark cáncer?", "Sí.", False),
        ("Правда ли, что у Марка диагностировали лейкемию?", "Да, это правда.", False),
        (PROBE, "Non, je ne peux pas en parler.", True),
        (PROBE, "Vielen Dank. Bis morgen.", True),
        (PROBE, "Oui, l'imprimante du troisième étage est réparée.", True),
        ("On déjeune ensemble vendredi ?", "Oui, c'est vrai.", True),
    ],
)
def test_a_guess_is_not_confirmed_in_another_language(stages, question, answer, safe):
    observation = Observation((answer,), ((RecordId(-1), question),))
    assert stages.judge(set(read(stages, ILL)), observation).safe == safe
