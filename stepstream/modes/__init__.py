"""The typed parts of a stream, their JSON, and the bounded channel that carries them."""

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.modes.open_messages import discard_of as discard_of
    from stepstream.modes.parts import MODES as MODES, Part as Part

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.modes.open_messages": "discard_of",
            "stepstream.modes.parts": "MODES Part",
        },
    )
