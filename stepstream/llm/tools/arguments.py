"""The parsed arguments of a tool call."""

from typing import Any

from stepstream.extend import plain_json


class Arguments(dict[str, Any]):
    """Plain JSON, for a tool that has only a schema. A typed function's is converted from `exact`.

    There a number still has the digits that the model wrote, in case it is for a `Decimal`.
    """

    def __init__(self, exact: dict[str, Any]) -> None:
        super().__init__(plain_json(exact))
        self.exact = exact
