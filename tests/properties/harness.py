"""What all the property tests share.

For a deeper search, multiply the number of examples: `EXAMPLES_TIMES=50 pytest tests/properties`.
"""

import os
from collections import deque
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import msgspec
import pydantic
from hypothesis import given, settings, strategies as st

loops = st.sampled_from(["asyncio", "trio"])


def searching(examples, **more):
    """Settings for `examples` examples. A deeper search also takes fresh ones each time."""
    times = int(os.environ.get("EXAMPLES_TIMES", "1"))
    return settings(max_examples=examples * times, derandomize=times == 1, **more)


def for_all(examples, **strategies):
    """Run an async test on `examples` examples. Each draws its event loop, so none is run twice."""

    def decorate(check):
        def test(loop, **drawn):
            anyio.run(partial(check, **drawn), backend=loop)

        test.__name__ = test.__qualname__ = check.__name__
        return searching(examples)(given(loop=loops, **strategies)(test))

    return decorate


@contextmanager
def store_path():
    """A path for one example's store. A fixture would be shared by all the examples."""
    with TemporaryDirectory() as folder:
        yield Path(folder) / "runs.db"


def exactly(value):
    """`value` in a form whose `==` tells 1 from True, 0.0 from -0.0, and one order from another."""
    kind = type(value).__name__
    if isinstance(value, dict):
        entries = [(exactly(key), exactly(item)) for key, item in value.items()]
        return kind, entries, getattr(value, "default_factory", None)
    if isinstance(value, list | tuple | deque):
        return kind, [exactly(item) for item in value], getattr(value, "maxlen", None)
    if isinstance(value, set | frozenset):
        return kind, sorted(map(exactly, value), key=repr)
    if isinstance(value, msgspec.Struct):
        return kind, exactly(msgspec.structs.asdict(value))
    if isinstance(value, pydantic.BaseModel):
        return kind, exactly(dict(value)), sorted(value.model_fields_set)
    if is_dataclass(value):
        held = {field.name: getattr(value, field.name) for field in fields(value)}
        return kind, exactly(getattr(value, "__dict__", held))
    return kind, repr(value)
