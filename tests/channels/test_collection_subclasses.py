"""A subclass of a collection keeps all that it holds, whatever its own methods show."""

import pytest

from stepstream import open_store
from tests.channels.types.kit import holding


class Form(dict):
    """Shows the last value of each key, as Django's QueryDict does."""

    def items(self):
        return ((key, values[-1]) for key, values in super().items())


class Visible(list):
    def __iter__(self):
        return (item for item in super().__iter__() if item is not None)


@pytest.mark.parametrize(
    ("value", "read", "expected"),
    [
        (Form(size=["s", "xl"]), lambda form: form["size"], ["s", "xl"]),
        (Visible([1, None, 2]), list.copy, [1, None, 2]),
    ],
)
def test_it_comes_back_whole(value, read, expected):
    app = holding(type(value)).compile(store=open_store(":memory:"))
    assert read(app.sync.invoke({"value": value}, thread="t").state["value"]) == expected
    assert read(app.sync.get_state("t").state["value"]) == expected
