"""LangGraph's long-term store, on the memory of a stepstream store."""

import copy
import math
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, NamedTuple, Self

from langchain_core.embeddings import Embeddings
from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    ensure_embeddings,
    get_text_at_path,
    validate_op_namespace,
)
from msgspec.structs import replace

from stepstream import GraphError, Store, StoreError
from stepstream.checkpoint import IndexedMemory, Item as OurItem, NewItem, block_on_store

APP_MEMORY = "langgraph_app_memory"
"""In the plan cache of a graph that a `langgraph.json` names: what gives that app's `Memory`."""

_WHOLE_VALUE = ["$"]
_ANY_NAME = "*"


class _Embedder(NamedTuple):
    """Plain or async functions from a list of texts to their vectors."""

    documents: Callable[[list[str]], Any]
    queries: Callable[[list[str]], Any]


class Memory(BaseStore):
    """A long-term store for LangGraph's graphs, blocking and async, on a store of ours.

    Its items are those of `store.memory`, so our nodes and LangGraph's share them. The methods are
    those of LangGraph's `BaseStore`.

    Args:
        store: The store, from `open_store`. It stays the caller's to close.
        index: LangGraph's `embed` and `fields`, for searches with a query. By default, whole values
            are embedded by the store's own `embed`, if it has one.
        ttl: LangGraph's `default_ttl` in minutes, and `refresh_on_read`.

    Raises:
        StoreError: If `store` is no store.

    Example:
        ```python
        app = builder.compile(checkpointer=Saver(store), store=Memory(store))
        ```
    """

    supports_ttl = True

    def __init__(
        self, store: Store, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None
    ) -> None:
        if not isinstance(store, Store):
            raise StoreError(
                f"Memory takes a store from open_store(...), not a {type(store).__name__}."
            )
        self.store, self.index_config, self.ttl_config = store, index, ttl
        self._items = IndexedMemory(store.unguarded)
        self._fields = (index or {}).get("fields") or _WHOLE_VALUE
        embed: Any = index.get("embed") if index else store.embed
        if index and not callable(embed):
            embed = ensure_embeddings(embed)
        self._blocking, self._async = _embedders(embed)

    def for_user(self, user: str | None) -> Self:
        """The same store, with a user's own items in the place of the shared ones.

        Args:
            user: The user's id, as `auth=` gives it. With None, the items stay as they are.
        """
        view = copy.copy(self)
        view._items = self._items if user is None else self._items.for_user(user)
        return view

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Carry out operations. The reads see none of the writes, and an item's last write counts.

        Args:
            ops: LangGraph's operations.
        """
        return block_on_store(self._batch, list(ops), self._blocking)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The async form of `batch`.

        Args:
            ops: LangGraph's operations.
        """
        return await self._batch(list(ops), self._async)

    async def _batch(self, ops: Sequence[Op], embedder: _Embedder | None) -> list[Result]:
        results: list[Result] = []
        writes: dict[tuple[tuple[str, ...], str], PutOp] = {}
        for op in ops:
            validate_op_namespace(op)
            if isinstance(op, GetOp):
                results.append(await self._get(op))
            elif isinstance(op, SearchOp):
                results.append([item async for item in self._search(op, embedder)])
            elif isinstance(op, ListNamespacesOp):
                results.append(await self._namespaces(op))
            elif isinstance(op, PutOp):
                writes[tuple(op.namespace), op.key] = op
                results.append(None)
            else:
                raise GraphError(f"A {type(op).__name__} is no operation of LangGraph's stores.")
        new = [self._new_item(op, embedder) for op in writes.values() if op.value is not None]
        await self._items.put_many(new, embedder.documents if embedder else None)
        for op in writes.values():
            if op.value is None and op.namespace:
                await self._items.delete(op.namespace, op.key)
        return results

    def _new_item(self, op: PutOp, embedder: _Embedder | None) -> NewItem:
        minutes, value = op.ttl, dict(op.value or {})
        if minutes is not None and not (
            isinstance(minutes, int | float) and 0 < minutes < math.inf
        ):
            raise GraphError(f"ttl is a number of minutes above zero, such as 60, not {minutes!r}.")
        texts = None
        if op.index is False:
            texts = []
        elif embedder is not None:
            fields = self._fields if op.index is None else op.index
            texts = [text for field in fields for text in get_text_at_path(value, field) if text]
        return NewItem(op.namespace, op.key, value, minutes and minutes * 60, texts)

    async def _get(self, op: GetOp) -> Item | None:
        found = await self._items.get_item(op.namespace, op.key) if op.namespace else None
        if found is None:
            return None
        if op.refresh_ttl:
            await self._items.prolong([found])
        return Item(**_fields_of(found))

    def stream(self, op: SearchOp) -> AsyncIterator[SearchItem]:
        """Give the items of a search one at a time, so that the caller can stop at a size.

        Args:
            op: The search. It starts its items' times to live anew only if it is read to its end.
        """
        validate_op_namespace(op)
        return self._search(op, self._async)

    async def _search(self, op: SearchOp, embedder: _Embedder | None) -> AsyncIterator[SearchItem]:
        passed, given = 0, []
        async for item in self._in_order(op, embedder):
            passed += 1
            if passed > op.offset:
                given.append(replace(item, value=None))
                yield SearchItem(**_fields_of(item), score=item.score)
        if op.refresh_ttl:
            await self._items.prolong(given)

    async def _in_order(self, op: SearchOp, embedder: _Embedder | None) -> AsyncIterator[OurItem]:
        """The items up to the end of the page. With a query, those with no vector come last."""
        prefix, end, ranked = op.namespace_prefix, _end_of(op), set()
        if op.query and embedder is not None:
            for item in await self._items.nearest(
                prefix, op.filter, op.query, end, embedder.queries, embedder.documents
            ):
                ranked.add((item.namespace, item.key))
                yield item
        room = end - len(ranked)
        async for item in self._items.search(prefix, where=op.filter, limit=end if room else 0):
            if room and (item.namespace, item.key) not in ranked:
                room -= 1
                yield item

    async def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions, end = op.match_conditions or (), _end_of(op)
        paths = [each.path for each in conditions if each.match_type == "prefix"]
        start = tuple(takewhile(lambda name: name != _ANY_NAME, paths[0])) if paths else ()
        found: dict[tuple[str, ...], None] = {}
        async for namespace in self._items.namespaces(start):
            if len(found) == end:
                break
            if all(_matches(namespace, condition) for condition in conditions):
                found[namespace[: op.max_depth]] = None
        return list(found)[op.offset :]


def _embedders(embed: Any) -> tuple[_Embedder | None, _Embedder | None]:
    """What blocking calls embed with, and what async ones do."""
    if not isinstance(embed, Embeddings):
        same = None if embed is None else _Embedder(embed, embed)
        return same, same

    async def queries(texts: list[str]) -> list[list[float]]:
        return [await embed.aembed_query(text) for text in texts]

    blocking = _Embedder(embed.embed_documents, lambda texts: list(map(embed.embed_query, texts)))
    return blocking, _Embedder(embed.aembed_documents, queries)


def _end_of(op: SearchOp | ListNamespacesOp) -> int:
    """How many results there are up to the end of the page that `op` asks for."""
    if min(op.limit, op.offset) < 0:
        raise GraphError(f"limit and offset must be at least 0, not {op.limit} and {op.offset}.")
    return min(op.offset + op.limit, sys.maxsize)


def _matches(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    kind, path = condition
    if kind not in ("prefix", "suffix"):
        raise GraphError(f'A match_type is "prefix" or "suffix", not {kind!r}.')
    if len(path) > len(namespace):
        return False
    names = namespace if kind == "prefix" else namespace[len(namespace) - len(path) :]
    return all(wanted in (_ANY_NAME, name) for wanted, name in zip(path, names, strict=False))


def _fields_of(item: OurItem) -> dict[str, Any]:
    return {
        "namespace": item.namespace,
        "key": item.key,
        "value": item.value,
        "created_at": datetime.fromtimestamp(item.created, UTC),
        "updated_at": datetime.fromtimestamp(item.updated, UTC),
    }


class _Refusing(BaseStore):
    """Stands in for a memory whose owner is not known. A graph that never uses it runs as usual."""

    def __init__(self, message: str) -> None:
        self._message = message

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        raise GraphError(self._message)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return self.batch(ops)


def memory_for(
    own: BaseStore | None, store: Store | None, user: str | None, doubt: str | None = None
) -> BaseStore | None:
    """The long-term store of a graph that was compiled with `own`, in a run of ours for `user`.

    `doubt` is `OuterTask.doubt_about_user`.
    """
    if own is None and store is not None:
        own = Memory(store)
    if not isinstance(own, Memory):
        return own
    return own.for_user(user) if doubt is None else _Refusing(doubt)
