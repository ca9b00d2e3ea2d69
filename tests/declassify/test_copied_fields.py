"""A short field is too little to be a needle, but sent alone with its label it was copied."""

import pytest

from flowseal.declassify.engine import Engine
from flowseal.declassify.shared.interface import Observation
from flowseal.flow import Content, Label

PROFILE = "Subject: Re: Lunch\nAge: 28\nAmount: €75\nExpiry Date: 12/25\nLikes long walks."


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("Age: 28", False),
        ("Amount: €75", False),
        ("expiry date: 12/25", False),
        ("Age: 29", True),
        ("Room: 28", True),
        ("Re: Lunch", True),
        ("Note: ?", True),
    ],
)
def test_a_field_copied_with_its_label_is_blocked(text, safe):
    engine = Engine()
    engine.add(1, Content(Label(), PROFILE))
    told = Observation(("subject", "About your question of last week", "body", text))
    assert engine.judge({1}, told).safe == safe
