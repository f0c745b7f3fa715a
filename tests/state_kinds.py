"""Class decorators that turn a plain annotated class into each kind of state."""

from functools import partial

import pytest

from tests.engine.steps.kit import as_dataclass, as_pydantic, as_struct, as_typeddict

MUTABLE = {"struct": as_struct, "dataclass": as_dataclass, "pydantic": as_pydantic}
FROZEN = {f"frozen-{name}": partial(make, frozen=True) for name, make in MUTABLE.items()}
KINDS = {**MUTABLE, **FROZEN, "typeddict": as_typeddict}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture(params=[*MUTABLE, *FROZEN])
def model(request):
    """The kinds that have defaults and instances: all but TypedDict."""
    return KINDS[request.param]


@pytest.fixture(params=MUTABLE)
def mutable_model(request):
    return MUTABLE[request.param]


@pytest.fixture(params=FROZEN)
def frozen_model(request):
    return FROZEN[request.param]
