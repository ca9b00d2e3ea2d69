"""Takes in what is said to an agent: by its user, by an outsider, or by a model (flow rule 11)."""

from collections.abc import Iterable

from flowseal.broker.calls.pipeline import Pipeline
from flowseal.flow import ANYONE, PUBLIC, Content, Label, Parties, Person
from flowseal.flow.integrity.prompts import lines_to_note, lines_to_seek, parted
from flowseal.flow.integrity.writers import SWAYED, UNKNOWN, is_trusted
from flowseal.state.sessions import Session
from flowseal.state.words import as_kept


async def note_prompts(pipeline: Pipeline, session: Session, given: Iterable[str]) -> None:
    """For what a model gives a tool, if it may come back as a prompt in any session."""
    words = pipeline.state.words
    typed, _ = await words.of(session)
    if lines := lines_to_note([as_kept("\n".join(given))], typed or ()):
        is_swayed = await pipeline.integrity.holds_untrusted(session)
        await words.note_model_lines(lines, is_swayed=is_swayed)


async def hear_prompt(pipeline: Pipeline, session: Session, prompt: str, is_models: bool) -> None:
    """For a hook's. Even one with no word of the user's shows that its client would give them."""
    words, prompt = pipeline.state.words, as_kept(prompt)
    users, is_swayed = parted(prompt, await words.model_lines(lines_to_seek(prompt)))
    if is_swayed:
        await _give(pipeline, session, SWAYED, "prompt")
    await words.add(session, "" if is_models else users)


async def hear_outsiders(
    pipeline: Pipeline, session: Session, text: str, outsiders: Parties, *, is_believed: bool
) -> None:
    """Whoever has spoken may be answered, so only a caller that is believed can say who has."""
    people = frozenset(one for one in outsiders if isinstance(one, Person))
    label = Label(readers=people | {ANYONE}) if is_believed else PUBLIC
    writers = outsiders if is_believed and not is_trusted(outsiders, pipeline.trust) else UNKNOWN
    await _give(pipeline, session, Content(label, text, writers=writers), "outsider")
    if is_believed:
        await pipeline.state.words.add(session, "")


async def _give(pipeline: Pipeline, session: Session, content: Content, call: str) -> None:
    async with pipeline.state.transaction():
        record = await pipeline.state.records.add(content, f"conversation.{call}")
        await pipeline.labelling.hand_over(session, (session.name, "", call), [record])
