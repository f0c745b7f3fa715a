"""Builds one page of a list, which has a limit in bytes as well as in items."""

from msgspec import Raw

from stepstream.server.http import limits
from stepstream.server.http.problems import JsonResponse


class Page:
    """Up to `limit` items, as JSON. The first is taken whatever its size, so paging always ends."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._items: list[Raw] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        return len(self._items) >= self._limit or self._size >= limits.PAGE_BYTES

    def add(self, item: bytes) -> bool:
        """Returns False instead if there is no room for `item`."""
        if self.is_full or (self._items and self._size + len(item) > limits.PAGE_BYTES):
            return False
        self._items.append(Raw(item))
        self._size += len(item)
        return True

    def as_array(self) -> JsonResponse:
        return JsonResponse(self._items)

    def response(self, name: str, more: bool) -> JsonResponse:
        return JsonResponse({name: self._items, "more": more})
