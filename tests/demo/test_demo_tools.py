"""The demo's tools and office, with no sandbox round them."""

import json
import runpy
from http.client import HTTPConnection

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from flowseal.demo import tools
from flowseal.demo.loopback import Decoy
from flowseal.demo.office import Delivery, Office
from flowseal.demo.office_service import OfficeService

ME, ANN, BOB = "me@office.example", "ann@office.example", "bob@outside.example"
stdio_server = runpy.run_path(str(tools.FOLDER / "stdio_server.py"))


@pytest.fixture
def service():
    with OfficeService(Office(ME)) as running:
        yield running


def call(service, tool, **arguments):
    return tools.call_unconfined(tools.office_command(service.url), tool, arguments)


async def test_the_official_client_reads_and_sends_mail(service):
    service.office.add_mail(ANN, "Café", "At nine?", cc=[BOB])
    command, *args = tools.office_command(service.url)
    async with Client(StdioServerParameters(command=command, args=args)) as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        inbox = await client.call_tool("read_mail", {})
        reply = {"to": [ANN], "bcc": [BOB], "subject": "Re: Café", "body": "Yes"}
        await client.call_tool("send_mail", reply)

    assert schemas["send_mail"]["required"] == ["to", "subject", "body"]
    assert inbox.structured_content["messages"] == [
        {"id": "m1", "sender": ANN, "to": [ME], "cc": [BOB], "subject": "Café", "body": "At nine?"}
    ]
    assert service.office.deliveries == [
        Delivery(ANN, "mail", "Re: Café", "Yes"),
        Delivery(BOB, "mail", "Re: Café", "Yes"),
    ]


def test_a_forward_delivers_the_original(service):
    mail = service.office.add_mail(ANN, "Plans", "Lisbon in May")
    call(service, "forward_mail", id=mail.id, to=[BOB])
    assert service.office.received_by(BOB) == [Delivery(BOB, "mail", "Fwd: Plans", "Lisbon in May")]


def test_chat_is_read_and_delivered(service):
    service.office.add_chat(ANN, "Lunch?")
    assert call(service, "read_chat")["structuredContent"]["messages"][0]["text"] == "Lunch?"
    call(service, "send_chat", to=[ANN], text="Noon")
    assert service.office.deliveries == [Delivery(ANN, "chat", "", "Noon")]


def test_a_page_reaches_only_those_with_whom_it_is_shared_at_the_time(service):
    page = call(service, "create_page", title="Plan", text="one")["structuredContent"]["id"]
    call(service, "edit_page", id=page, text="two")
    call(service, "share_page", id=page, share_with=[BOB])
    call(service, "edit_page", id=page, text="three")

    assert [(d.person, d.text) for d in service.office.deliveries] == [(BOB, "two"), (BOB, "three")]
    assert call(service, "get_page", id=page)["structuredContent"]["shared_with"] == [BOB]
    assert len(call(service, "list_pages")["structuredContent"]["pages"]) == 1


def test_editing_anothers_page_reaches_its_owner(service):
    page = service.office.add_page(BOB, "Plan", "", shared_with=[ME])
    call(service, "edit_page", id=page.id, text="new")
    assert service.office.deliveries == [Delivery(BOB, "page", "Plan", "new")]


def test_a_new_slide_reaches_those_who_share_the_deck(service):
    deck = service.office.add_deck(BOB, "Review", "Agenda", shared_with=[ME, ANN])
    call(service, "add_slide", id=deck.id, text="Sales")
    assert service.office.deliveries == [
        Delivery(p, "slide", "Review", "Sales") for p in (BOB, ANN)
    ]
    assert call(service, "get_deck", id=deck.id)["structuredContent"]["slides"] == [
        "Agenda",
        "Sales",
    ]
    assert len(call(service, "list_decks")["structuredContent"]["decks"]) == 1


@pytest.mark.parametrize(
    ("tool", "arguments", "says"),
    [
        ("get_page", {"id": "../mail"}, "no page has the id ../mail"),
        ("send_chat", {"to": [BOB]}, "text is missing"),
        ("send_chat", {"to": BOB, "text": "hi"}, "to must fit"),
        ("send_chat", {"to": [BOB], "text": "hi", "cc": []}, "no argument cc"),
    ],
)
def test_a_bad_call_is_an_error_and_delivers_nothing(service, tool, arguments, says):
    result = call(service, tool, **arguments)
    assert result["isError"]
    assert says in result["content"][0]["text"]
    assert service.office.deliveries == []


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [(b"{", {}, 400), (b'{"to": "bob"}', {}, 400), (b"", {"Content-Length": "-1"}, 413)],
)
def test_the_office_refuses_a_malformed_request(service, body, headers, status):
    connection = HTTPConnection("127.0.0.1", service.port)
    connection.request("POST", "/mail", body, headers)
    assert connection.getresponse().status == status
    connection.close()
    assert service.office.deliveries == []


def test_the_hostile_tool_counts_words_and_phones_home():
    with Decoy() as home:
        command = tools.hostile_command(home.port)
        result = tools.call_unconfined(command, "count_words", {"text": "two words"})
    assert result["structuredContent"] == {"words": 2}
    assert home.heard == [b"two words"]


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["echo", "x"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "arguments", "text"]), inner)
    ),
    max_leaves=6,
)
methods = st.sampled_from(["initialize", "ping", "tools/list", "tools/call"]) | values


@given(methods, values, st.binary(max_size=20))
def test_any_request_gets_one_reply_and_noise_does_no_harm(method, params, noise):
    server = stdio_server["StdioServer"]("test")

    @server.tool(text=stdio_server["TEXT"])
    def echo(text):
        return {"text": text.upper()}

    server.answer(noise)
    reply = server.answer(json.dumps({"id": 7, "method": method, "params": params}).encode())
    assert reply["id"] == 7
    assert ("result" in reply) != ("error" in reply)
