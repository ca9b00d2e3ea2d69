import pytest

from flowseal.broker.servers.sameness import are_the_same


def schemas(*path):
    for value in (["a", "b"], ["b", "a"]):
        for key in reversed(path):
            value = {key: value}
        yield {"inputSchema": value}


@pytest.mark.parametrize(
    "path",
    [
        ["required"],
        ["properties", "default", "enum"],
        ["$defs", "properties", "items", "type"],
        ["dependentRequired", "const"],
        ["anyOf"],
    ],
)
def test_the_order_of_a_set_is_no_change(path):
    assert are_the_same(*schemas(*path))


@pytest.mark.parametrize(
    "path", [["default"], ["default", "required"], ["const", "enum"], ["prefixItems"], ["items"]]
)
def test_the_order_of_data_is_a_change(path):
    assert not are_the_same(*schemas(*path))
