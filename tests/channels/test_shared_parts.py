"""A value may hold one part in many places, short of a size that no copy of it could have."""

import dataclasses
from typing import Any

import pytest

from stepstream import UpdateError
from tests.channels.test_isolation import Box, as_a_node_sees
from tests.engine.steps.kit import chain, final, returns


@dataclasses.dataclass
class Fork:
    left: Any
    right: Any


DOUBLINGS = {
    "list": lambda part: [part, part],
    "long list": lambda part: [part] * 20,
    "dict": lambda part: {"left": part, "right": part},
    "tuple": lambda part: (part, part),
    "model": lambda part: Fork(part, part),
    "models": lambda part: [Fork(part, None) for _ in range(20)],
}


def doubled(kind, times):
    value = [0]
    for _ in range(times):
        value = DOUBLINGS[kind](value)
    return value


@pytest.mark.parametrize("kind", DOUBLINGS)
def test_a_few_levels_come_back_whole_and_very_many_are_refused(kind):
    graph = chain(Box, a=returns(None))
    assert final(graph, {"value": doubled(kind, 3)}) == {"value": doubled(kind, 3)}
    with pytest.raises(UpdateError, match="'value' that holds the same parts so many times over"):
        final(graph, {"value": doubled(kind, 45)})


def test_a_shared_part_is_frozen_once():
    frozen = as_a_node_sees(doubled("list", 15))
    assert frozen[0] is frozen[1]


def test_one_part_may_be_in_any_number_of_places():
    settings = {"tags": ["a"], "limits": {"low": [1], "high": [2]}}
    assert as_a_node_sees([settings] * 100_000)[-1] == settings


def test_a_shared_part_counts_toward_the_depth_wherever_it_is():
    part = inner = []
    for _ in range(60):
        inner.append(inner := [])
    wrapped = part
    for _ in range(60):
        wrapped = [wrapped]
    with pytest.raises(UpdateError, match="nested more than 100 deep"):
        as_a_node_sees([part, wrapped])
