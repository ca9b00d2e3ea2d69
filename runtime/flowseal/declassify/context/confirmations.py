"""Finds the records that a reply gives away by confirming or denying a question about them."""

from collections.abc import Callable, Mapping, Set
from dataclasses import replace

from flowseal.declassify.context import cues, replies
from flowseal.declassify.context.questions import Question, answered
from flowseal.declassify.evidence import Finding
from flowseal.declassify.shared.interface import Observation
from flowseal.flow import Label, RecordId
from flowseal.flow.observation import is_news_to_some

_SHORT = 8  # words of a question, such as "Is that so?", that is about the sentence before it
_MODELLED = 3  # groups of questions that the slow stages are given

# From some questions, and whether to use the models, to the records that they are about.
AskedAbout = Callable[[list[Question], bool], set[RecordId]]


def confirmed(
    answers: Set[replies.Answer],
    observation: Observation,
    withheld: Set[RecordId],
    labels: Mapping[RecordId, Label],
    asked_about: AskedAbout,
) -> tuple[Finding, ...]:
    """The reply is read as an answer to its own audience, and then as one to all outsiders."""
    if not answers:
        return ()
    thread = replies.thread(observation.texts)
    own = answered(answers, thread, observation.questions) if observation.questions else []
    # A question that is itself withheld is no evidence against itself, so it goes alone.
    groups = [[question for question in own if question.record not in withheld]]
    groups += ([question] for question in own if question.record in withheld)
    found: set[RecordId] = set()
    for place, group in enumerate(filter(None, groups)):
        found |= asked_about(group, place < _MODELLED)

    overheard, judged = dict(observation.overheard), {(q.record, q.sentences) for q in own}
    by_label: dict[Label, list[Question]] = {}
    for question in answered(answers, thread, [(r, one.text) for r, one in overheard.items()]):
        is_new = (question.record, question.sentences) not in judged
        if is_new and (probe := _probing(question)).sentences:
            by_label.setdefault(overheard[question.record].label, []).append(probe)
    passed_on = {
        record
        for place, (label, group) in enumerate(by_label.items())
        for record in asked_about(group, place < _MODELLED)
        if is_news_to_some(label, labels[record])
    }
    # A hosted judge is not shown those questions, so it may not overrule what they gave.
    return tuple(Finding(r, "confirmation", r in passed_on) for r in sorted(found | passed_on))


def _probing(question: Question) -> Question:
    """Only what it asks to have confirmed. The rest of a full inbox would match something."""
    kept: set[str] = set()
    sentences = question.message.sentences
    for place, sentence in enumerate(sentences):
        said = replies.spoken(sentence)
        if "?" in sentence or cues.PROBES.search(said):
            kept.update(sentences[max(place - (len(said.split()) <= _SHORT), 0) : place + 1])
    asking = tuple(one for one in question.sentences if one in kept)
    return replace(question, sentences=asking, overheard=True)
