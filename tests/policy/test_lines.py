import json
import tomllib

import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from flowseal.policy.reading.lines import lines_of

SPELLINGS = '''\
a = """
[not.a.table]
b = "\\""""" # ]
"x.y" . 'z' = 1979-05-27 07:32:00.5
[ t . "\\u0075" ]
list = [ # [
  "one", ['#'],

  { k.l = 1.5, m = [
    2] },
]
[t]
e = {}
'''


def test_every_spelling_of_a_key_has_its_line():
    tomllib.loads(SPELLINGS)
    lines = lines_of(SPELLINGS)
    assert ("not",) not in lines
    assert lines["x.y", "z"] == 4
    assert lines["t", "u", "list", 1, 0] == 7
    assert lines["t", "u", "list", 2, "k", "l"] == 9
    assert lines["t", "u", "list", 2, "m", 0] == 10
    assert lines["t", "e"] == 13


awkward = st.text("ab .=#[]{}\"'\\,é", min_size=1, max_size=4)
tables = st.recursive(
    st.dictionaries(awkward, awkward | st.lists(awkward, max_size=3), max_size=3),
    lambda inner: st.dictionaries(awkward, inner, max_size=3),
    max_leaves=5,
)


def texts(value, place=()):
    if isinstance(value, str):
        yield place, value
    else:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts(child, (*place, key))


@given(tables)
def test_each_value_is_on_the_line_given_for_it(document):
    text = tomlkit.dumps(document)
    lines = lines_of(text)
    for place, value in texts(tomllib.loads(text)):
        assert json.dumps(value, ensure_ascii=False) in text.split("\n")[lines[place] - 1]
