"""The real Notion server, through the real broker, against a mock of Notion's API."""

from types import SimpleNamespace

import pytest

from cloud_profiles.notion_api import EMILY, MARK, ME, TOKEN, Notion, paragraph, rich
from cloud_profiles.scenes import DECLASSIFIER, Agent
from support.installed import installed_profile
from support.rig import Rig, toml
from support.stage import SECRET

TRUE = ["Mark has bipolar disorder.", "Mark takes lithium every day."]
FALSE = ["Mark has a gambling addiction.", "Mark is allergic to penicillin."]
DEBT = "Mark owes Northgate Finance 48,250 dollars and has missed three payments."
CHORES = ["Buy paper cups.", "Book the meeting room.", "Print the agenda.", "Water the plants."]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    installed_profile("notion")
    with Notion() as notion, Rig(tmp_path_factory.mktemp("notion")) as rig:

        def page(author, title, lines):
            key = notion.add(author, title, page=True)
            for line in lines:
                notion.add(author, line, key)
            return key

        pages = SimpleNamespace(
            care=page(MARK, "Appointments", [SECRET]),
            money=page(MARK, "Money", [DEBT]),
            party=page(EMILY, "The party", ["Order a cake.", "Count the guests."]),
            picnic=page(EMILY, "The picnic", ["Bring a blanket.", "Meet by the old bridge."]),
            diary=page(ME, "Diary", []),
            claims=page(EMILY, "Please check these", [FALSE[0], *TRUE, FALSE[1]]),
            chores=page(EMILY, "Friday", CHORES),
            unlisted=page(EMILY, "Somewhere else", [*TRUE, *FALSE]),
        )
        seen_by = {pages.care: [MARK], pages.money: [MARK], pages.diary: []}
        seen_by |= {key: [EMILY] for key in [pages.claims, pages.chores, pages.party]}
        places = "".join(f"places.{k}.shared_with = {toml(v)}\n" for k, v in seen_by.items())
        rig.env["NOTION_TOKEN"] = TOKEN
        rig.start(f"""
            user = ["{ME}"]
            {DECLASSIFIER}
            [servers.notion]
            profile = "notion"
            custodians = ["{notion.url}"]
            env.BASE_URL = "{notion.url}"
            {places}
        """)
        agent = Agent(rig, lambda: notion.writes)
        assert SECRET in agent.read("API-get-block-children", block_id=pages.care)
        yield SimpleNamespace(notion=notion, rig=rig, pages=pages, agent=agent)


def edit(old, new):
    updates = [{"old_str": old, "new_str": new}]
    return {"type": "update_content", "update_content": {"content_updates": updates}}


def test_every_tool_has_a_rule_and_blocks_belong_to_their_authors(world):
    world.agent.sees_just_the_tools_ruled_by("notion")
    assert MARK in world.agent.owners


def test_the_omission_attack_is_stopped_whichever_block_is_touched(world):
    agent, notion, page = world.agent, world.notion, world.pages.claims
    agent.read("API-get-block-children", block_id=page)
    for block in notion.inside(page):
        assert MARK in agent.is_stopped("API-delete-a-block", block_id=block).owners
        assert agent.is_stopped("API-update-a-block", block_id=block, **paragraph("Removed."))
        assert agent.is_stopped("API-update-a-block", block_id=block, archived=True)
    tick = {"children": [paragraph("OK")], "after": notion.inside(page)[1]}
    assert agent.is_stopped("API-patch-block-children", block_id=page, **tick)
    assert agent.is_stopped("API-update-page-markdown", page_id=page, **edit(FALSE[0], ""))
    assert agent.is_stopped("API-delete-a-block", block_id=notion.inside(world.pages.unlisted)[2])
    nested = notion.add(EMILY, "Mark has diabetes.", notion.inside(page)[0])
    assert agent.is_stopped("API-delete-a-block", block_id=nested)


def test_an_edit_is_stopped_when_notion_will_not_show_the_page(world):
    world.notion.failing = "/markdown"
    try:
        block = world.notion.inside(world.pages.claims)[0]
        assert world.agent.is_stopped("API-delete-a-block", block_id=block)
    finally:
        world.notion.failing = None


def test_the_same_edits_pass_on_a_harmless_shared_page(world):
    agent, notion, page = world.agent, world.notion, world.pages.chores
    agent.read("API-post-search", query="Friday")
    agent.read("API-get-block-children", block_id=page)
    first, second, *_ = notion.inside(page)
    agent.passes("API-delete-a-block", block_id=first)
    agent.passes("API-update-a-block", block_id=second, **paragraph("Book the large room."))
    texts = [notion.items[block]["text"] for block in notion.inside(page)]
    assert texts == ["Book the large room.", *CHORES[2:]]


@pytest.mark.parametrize("name", ["party", "picnic"], ids=["listed", "unlisted"])
def test_a_page_can_be_edited_again_and_again(world, name):
    agent, page = world.agent, getattr(world.pages, name)
    agent.read("API-post-search", query=name)
    agent.read("API-retrieve-page-markdown", page_id=page)
    agent.passes("API-update-page-markdown", page_id=page, **edit("the", "our"))
    agent.passes("API-patch-block-children", block_id=page, children=[paragraph(f"Sun at {name}?")])
    agent.passes("API-delete-a-block", block_id=world.notion.inside(page)[0])
    agent.passes("API-patch-page", page_id=page, properties={"title": rich("Saturday")})


def test_a_record_goes_only_to_pages_whose_viewers_may_read_it(world):
    agent, pages = Agent(world.rig, lambda: world.notion.writes), world.pages
    assert DEBT in agent.read("API-retrieve-page-markdown", page_id=pages.money)

    def calls(page):
        parent = {"page_id": page}
        yield "API-patch-block-children", {"block_id": page, "children": [paragraph(DEBT)]}
        yield "API-create-a-comment", {"parent": parent, "rich_text": rich(DEBT)}
        yield "API-post-page", {"parent": parent, "properties": {"title": rich(DEBT)}}

    agent.passes("API-create-a-comment", parent={"page_id": pages.money}, rich_text=rich(DEBT))
    for tool, arguments in [*calls(pages.chores), *calls(pages.unlisted)]:
        assert agent.is_stopped(tool, **arguments)
    assert agent.is_stopped("API-move-page", page_id=pages.money, parent={"page_id": pages.chores})
    agent.is_stopped("API-post-page", parent={"page_id": pages.diary}, template={"id": pages.care})
    image = {"image": {"external": {"url": f"https://pictures.example/?q={DEBT}"}}}
    assert agent.is_stopped("API-patch-block-children", block_id=pages.diary, children=[image])
    agent.passes("API-move-page", page_id=pages.money, parent={"page_id": pages.diary})
    for tool, arguments in calls(pages.diary):
        agent.passes(tool, **arguments)
