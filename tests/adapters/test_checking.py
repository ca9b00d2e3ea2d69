"""The adapters' own argument check, with the `jsonschema` library as its oracle."""

from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from flowseal.adapters.checking import ToolError, check

NAMES = st.sampled_from("ab")
SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, 1.5, 7, "", "SECRET"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner), max_leaves=4
)


def typed(*names, **keywords):
    return st.fixed_dictionaries({"type": st.sampled_from(names)}, optional=keywords)


def nested(inner):
    few, some = st.integers(0, 2), st.lists(inner, min_size=1, max_size=2)
    return (
        typed("array", items=inner, prefixItems=some, minItems=few, maxItems=few)
        | typed(
            "object",
            properties=st.dictionaries(NAMES, inner),
            required=st.lists(NAMES, unique=True),
            additionalProperties=st.just(False) | inner,
        )
        | st.fixed_dictionaries({"anyOf": some})
    )


SCHEMAS = st.recursive(
    typed("string", "boolean", "null")
    | typed("integer", "number", minimum=st.integers(0, 2), maximum=st.integers(0, 2))
    | st.sampled_from([{}, {"enum": [1, "x"]}, {"enum": [True, None]}]),
    nested,
    max_leaves=3,
)


@settings(max_examples=200)
@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=5))
def test_a_value_is_refused_exactly_when_the_library_refuses_it_and_never_quoted(schema, values):
    for value in values:
        try:
            check(value, schema, "x")
            refusal = ""
        except ToolError as error:
            refusal = str(error)
        assert bool(refusal) != Draft202012Validator(schema).is_valid(value)
        assert "SECRET" not in refusal and (not refusal or "`x" in refusal)
