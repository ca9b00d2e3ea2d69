"""The privacy tools and `release`, through both Python clients."""

import asyncio
import inspect
import uuid

import pytest

from flowseal import AsyncClient, CallRefused, Client, Declassified, UsageError
from support.stage import HARMLESS, MARK, SECRET, Stage, header


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("privacy")) as stage:
        yield stage.start(header() + stage.custodian("mail", stage.decoy()))


@pytest.fixture(params=[Client, AsyncClient])
def ask(request, stage):
    client = request.param(uuid.uuid4().hex, state=stage.state)
    with asyncio.Runner() as runner:

        def ask(method, *arguments):
            answer = getattr(client, method)(*arguments)
            return runner.run(answer) if inspect.iscoroutine(answer) else answer

        yield ask
        ask("close")


def test_a_blocked_reply_is_released_after_consent(stage, ask):
    emily = f"{uuid.uuid4().hex}@outside.example"
    ask("call", "mail_read_mail", stage.inbox((MARK, SECRET)))
    [record] = ask("list_records", MARK)
    assert ask("check_data_owners", record.id)[0].owner == MARK
    assert ask("declassify", f"{SECRET} {HARMLESS}", emily) == Declassified("redacted", HARMLESS)
    assert ask("release", SECRET, MARK)
    refused = ask("release", SECRET, [emily])
    assert not refused and refused.block.record_ids == (record.id,)

    pending = ask("request_access", [record.id], emily, "She asked.")
    assert (pending.status, pending.content) == ("pending", None)
    stage.admin.answer_consent(pending.request_ids[0], "approve")
    assert SECRET in ask("request_access", [record.id], emily).content
    assert ask("release", SECRET, emily)


def test_records_come_from_every_page(stage, ask):
    ask("call", "mail_read_mail", stage.inbox(*((MARK, f"Note {n}.") for n in range(230))))
    assert len({record.id for record in ask("list_records", MARK)}) == 230


def test_bad_arguments_raise(ask):
    with pytest.raises(CallRefused, match="no record r999999"):
        ask("check_data_owners", ["r999999"])
    with pytest.raises(UsageError, match="audience"):
        ask("release", "Hello.", "@example.org")
