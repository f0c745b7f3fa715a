"""State fields: their schema, frozen values, type checks, reducers and the merge."""

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.channels.reducers import (
        Reducer as Reducer,
        Writes as Writes,
        as_one_write as as_one_write,
    )
    from stepstream.channels.types.checks import NOTHING as NOTHING
    from stepstream.channels.types.to_json import fields_in_json as fields_in_json
    from stepstream.channels.values.copies import without_copies as without_copies
    from stepstream.channels.values.freezing import freeze as freeze
    from stepstream.channels.values.thawing import thaw as thaw

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.channels.reducers": "Reducer Writes as_one_write",
            "stepstream.channels.types.checks": "NOTHING",
            "stepstream.channels.types.to_json": "fields_in_json",
            "stepstream.channels.values.copies": "without_copies",
            "stepstream.channels.values.freezing": "freeze",
            "stepstream.channels.values.thawing": "thaw",
        },
    )
