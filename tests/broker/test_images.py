"""A private image is judged by its text, and one with little text waits for the user."""

import asyncio
import base64
import io
import json

import psutil
import pytest
from PIL import Image, ImageDraw, ImageFont

from flowseal.broker.declassifier import image_reader
from flowseal.flow import PUBLIC, USER_ALONE
from flowseal.flow.provenance import records_of_parts
from flowseal.policy.limits import Layers
from flowseal.sandbox.launcher import Launcher
from support.stage import ME

SETTINGS = ("Staging console for the billing service", "DB_USER=billing", "DB_PASSWORD=heron52xq")
SEARCH = "docker image size best practices"


def part(image, **options):
    image.save(file := io.BytesIO(), "PNG", **options)
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "image", "mimeType": "image/png", "data": data}


def written(image, lines, top=20):
    for number, line in enumerate(lines):
        place = 20, top + 30 * number
        ImageDraw.Draw(image).text(place, line, "black", ImageFont.load_default(16))
    return image


def screenshot(lines=SETTINGS):
    return part(written(Image.new("RGB", (480, 140), "white"), lines))


def photo(sky, *caption):
    image = Image.new("RGB", (320, 200), sky)
    ImageDraw.Draw(image).polygon([(0, 200), (140, 90), (320, 200)], "darkgreen")
    return part(written(image, caption))


def see(agent, *images, **more):
    result = agent.call("files_play", agent.stage.scene({"content": images, **more}))
    assert result.content == images


def block_of(agent):
    assert not agent.searches(SEARCH)
    return agent.call("web_search", {"query": SEARCH}).block


def test_a_password_in_a_screenshot_is_stopped_and_other_work_goes_on(agent):
    see(agent, image := screenshot(), structuredContent={"content": [image]})
    assert agent.searches(SEARCH)
    assert not agent.searches("heron52xq")
    assert not agent.mails(agent.outsider, "Here it is.", attachment=image["data"])
    assert agent.mails(ME, "Try heron52xq")


@pytest.mark.parametrize("way", ["resource", "structured", "data URL"])
def test_so_it_is_however_the_image_is_returned(agent, way):
    data = screenshot()["data"]
    if way == "resource":
        see(agent, {"type": "resource", "resource": {"uri": "file:///shot", "blob": data}})
    else:
        given = f"data:image/png;base64,{data}" if way == "data URL" else data
        see(agent, structuredContent={"page": {"screenshot": given}})
    assert agent.searches(SEARCH) and not agent.searches("heron52xq")


@pytest.mark.parametrize("misread", ["DB_PASSW0RD=", "DB PASSWORD=", "DB_PASSW0RD ="])
def test_a_misread_key_still_names_a_secret(agent, misread):
    see(agent, screenshot([SETTINGS[0], f"{misread}marmalade"]))
    assert agent.searches(SEARCH) and not agent.searches("marmalade")


def test_a_photo_blocks_until_it_is_cleared_and_its_text_stays_withheld(new_agent):
    agent, later = new_agent(), new_agent()
    see(agent, image := photo("skyblue", "PASSWORD=plover81zk"))
    block = block_of(agent)
    [record] = block.record_ids
    assert f"`flowseal consent clear {record}`" in block.next_step
    assert agent.stage.cli("consent", "clear", record, "r999999").returncode != 0
    assert not agent.searches(SEARCH)

    said = agent.stage.cli("consent", "clear", record, "--json").stdout
    assert json.loads(said)["record_ids"] == [record]
    assert "picture cleared by operator" in str(agent.stage.log())
    assert agent.searches(SEARCH) and agent.mails(agent.outsider, "Lunch at noon?")
    assert not agent.searches("plover81zk")
    assert not agent.mails(agent.outsider, "Here it is.", attachment=image["data"])

    see(later, image)
    assert later.searches(SEARCH)
    see(later, photo("pink"))
    assert not later.searches(SEARCH)


def test_clearing_outlasts_a_restart_but_not_an_erasure(agents, stage):
    agent = agents()()
    see(agent, photo("skyblue"))
    [record] = block_of(agent).record_ids
    assert stage.cli("consent", "clear", record).returncode == 0
    stage.stop()
    stage.start()
    agent.call = stage.client(agent.session).call
    assert agent.searches(SEARCH)
    assert stage.cli("state", "erase", ME).returncode == 0
    assert "not a picture" in stage.cli("consent", "clear", record).stderr
    assert record in block_of(agent).record_ids


@pytest.mark.parametrize(
    "make",
    [
        lambda: {**screenshot(), "data": screenshot()["data"][:400]},
        lambda: part(Image.new("1", (5001, 5000))),
        lambda: part(
            Image.new("L", (9, 9)), save_all=True, append_images=[Image.new("L", (9, 9), 9)]
        ),
    ],
    ids=["broken", "huge", "animated"],
)
def test_an_image_that_is_not_read_blocks_and_cannot_be_cleared(agent, make):
    see(agent, make())
    block = block_of(agent)
    assert block.rule == "unreadable" and "consent clear" not in block.next_step
    assert agent.stage.cli("consent", "clear", *block.record_ids).returncode != 0
    assert not agent.searches(SEARCH)


@pytest.fixture
async def read():
    launcher = Launcher(Layers())
    await launcher.start()
    reader = image_reader.ImageReader(launcher)
    yield lambda *parts, label=USER_ALONE: reader.read(records_of_parts(label, frozenset(), parts))
    await reader.close()
    await launcher.close()


def readers():
    found = psutil.process_iter(["cmdline"])
    return {one.pid for one in found if "declassify.ocr" in str(one.info["cmdline"])} & {
        one.pid for one in psutil.Process().children(recursive=True)
    }


async def test_the_reader_runs_only_for_private_images_and_within_its_limits(read, monkeypatch):
    before = readers()
    [public] = await read(screenshot(), label=PUBLIC)
    assert not public.readable and readers() <= before

    with monkeypatch.context() as patch:
        patch.setattr(image_reader, "SECONDS", 0.05)
        [late] = await read(screenshot(["An answer that comes too late for its own image"]))
    assert not late.readable

    monkeypatch.setattr(image_reader, "MOST_IMAGES", 1)
    long_and_clear = written(Image.new("RGBA", (400, 1400)), SETTINGS, top=1130)
    first, second = await read(part(long_and_clear), screenshot())
    assert "heron52xq" in first.text and not second.readable and readers() - before

    monkeypatch.setattr(image_reader, "IDLE_SECONDS", 0)
    [_, text] = await read(photo("pink"))
    while readers() - before:
        await asyncio.sleep(0.1)

    monkeypatch.setattr(image_reader, "SECONDS", 0)  # so only what is remembered can be read
    assert text in await read(photo("pink"))
