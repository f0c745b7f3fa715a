"""Ranks the items under a prefix by their cosine similarity to a query. The result is exact.

A plain store has its database work out the scores, with sqlite-vec or pgvector. Where there is
neither, or the vectors are encrypted, they are read a page at a time and scored here.
"""

import heapq
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from operator import mul
from typing import Any, NamedTuple

from stepstream.checkpoint.memory.addresses import Prefix
from stepstream.checkpoint.memory.embedding import Embed, dimensions_of, numbers_of, vectors_for
from stepstream.checkpoint.memory.filters import Clause
from stepstream.checkpoint.memory.reading import (
    SEQ,
    VECTOR,
    Scan,
    Stored,
    Transactions,
    has_plain_bodies,
    stored_from,
    with_bodies,
)
from stepstream.checkpoint.memory.tables import ARRAYS, VECTORS
from stepstream.checkpoint.memory.values import text_of
from stepstream.checkpoint.memory.writing import set_vectors
from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.errors import GraphError, StoreError, add_note

_TEXTS_PER_CALL = 64
_PGVECTOR = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"

Ranked = tuple[float, Stored]


class _Method(NamedTuple):
    """The table to read vectors from, and the SQL for a score, if the database can work it out."""

    table: str
    score: Clause | None


async def rank(
    store: Transactions, embed: Embed, query: str | bytes, scan: Scan, count: int
) -> list[Ranked]:
    """Finish `scan`, and give its `count` items nearest to a text or a vector, nearest first."""
    [vector] = [query] if isinstance(query, bytes) else await vectors_for(embed, [query])
    dimensions = dimensions_of(vector)
    method = await store.read(partial(_method_for, vector))
    await _embed_missing(store, embed, scan.prefix, method.table, dimensions)

    # SQLite keeps the order of the tables in a CROSS JOIN, and so reads the items in theirs.
    join = Clause(
        f"CROSS JOIN {method.table} v WHERE v.seq = item.seq AND v.dimensions = ? "
        "AND v.vector IS NOT NULL AND",
        [dimensions],
    )
    column = Clause("v.vector") if method.score is None else method.score
    take = partial(_best_in, scan, None if method.score else vector, count)
    if method.score and scan.where is None:
        scan.is_done, order = True, "score DESC, namespace, key"
        select = partial(scan.select, column=column, join=join, order=order, limit=count)
        return await store.read(lambda sql: take(sql, with_bodies(sql, select(sql))))
    best: list[Ranked] = []
    while not scan.is_done:
        best += await scan.step(store, take, column, join)
        # An item that is deleted and put again meanwhile comes by twice.
        latest = {ranked[1].address: ranked for ranked in best}
        best = heapq.nsmallest(count, latest.values(), key=_order)
    return best


def _order(ranked: Ranked) -> tuple[Any, ...]:
    return -ranked[0], ranked[1].address


def _method_for(vector: bytes, sql: Transaction) -> _Method:
    if sql.dialect == "postgres" and has_plain_bodies(sql):
        for (schema,) in sql.run(_PGVECTOR):
            cast = f"::{schema}.vector"
            score = f"{schema}.inner_product(v.vector{cast}, ?::real[]{cast}) AS score"
            return _Method(ARRAYS.name, Clause(score, [numbers_of(vector)]))
    library = _sqlite_vec() if sql.dialect == "sqlite" and has_plain_bodies(sql) else None
    if library is not None and sql.load_library(library):
        # The distance from a vector of zeros is null.
        score = "coalesce(1 - vec_distance_cosine(v.vector, ?), 0.0) AS score"
        return _Method(VECTORS.name, Clause(score, [vector]))
    return _Method(VECTORS.name, None)


@cache
def _sqlite_vec() -> str | None:
    with suppress(ImportError):
        import sqlite_vec

        return str(sqlite_vec.loadable_path())
    return None


def _best_in(
    scan: Scan, query: bytes | None, count: int, sql: Transaction, rows: Sequence[Row]
) -> list[Ranked]:
    """The best matches in a page. Each row ends in its score, or with `query` in its vector."""
    scores = [row[-1] for row in rows]
    if query is not None:
        dimensions = dimensions_of(query)
        scores = scores_of(
            query, [VECTOR.decode(sql, row[-1], row[SEQ], dimensions) for row in rows]
        )
    best = []
    for at in sorted(range(len(rows)), key=lambda at: (-scores[at], rows[at][0], rows[at][2])):
        item = stored_from(sql, scan.prefix.owner, rows[at])
        if scan.where is None or scan.where.matches(item.packed):
            best.append((scores[at], item))
            if len(best) == count:
                break
    return best


def scores_of(query: bytes, vectors: list[bytes]) -> list[float]:
    if any(len(vector) != len(query) for vector in vectors):
        raise StoreError("A vector in memory is damaged. Call store.memory.drop_vectors().")
    try:
        import numpy
    except ImportError:
        numbers = numbers_of(query)
        return [sum(map(mul, numbers, numbers_of(vector))) for vector in vectors]
    matrix = numpy.frombuffer(b"".join(vectors), "<f4").reshape(-1, dimensions_of(query))
    # Unlike a matrix product, this gives a vector the same score wherever it is in a page.
    return list(numpy.einsum("ij,j->i", matrix, numpy.frombuffer(query, "<f4")).tolist())


async def _embed_missing(
    store: Transactions, embed: Embed, prefix: Prefix, table: str, dimensions: int
) -> None:
    """Embed the items that were put with no `embed`, or with one of another size."""
    scan = Scan(prefix, most_rows=_TEXTS_PER_CALL)
    lacks_vector = Clause(
        f"WHERE NOT EXISTS (SELECT 1 FROM {table} v WHERE v.seq = item.seq AND dimensions = ?) AND",
        [dimensions],
    )
    while not scan.is_done:
        items = await scan.step(store, scan.matching, join=lacks_vector)
        if not items:
            continue
        vectors: dict[int, bytes | None] = dict.fromkeys(item.seq for item in items)
        texts = {item.seq: text_of(item.packed, item.text) for item in items}
        texts = {seq: text for seq, text in texts.items() if text}
        try:
            made = await vectors_for(embed, list(texts.values())) if texts else []
        except Exception as error:
            add_note(
                error,
                f"A search was embedding items that had no vector: {items[0].address.describe()} "
                f"and {len(items) - 1} more. If one is too long, put it again with text=.",
            )
            raise
        if made and dimensions_of(made[0]) != dimensions:
            raise GraphError(
                f"embed gave {dimensions} numbers for the query, and {dimensions_of(made[0])} for "
                "an item. All its vectors must have one size."
            )
        vectors.update(zip(texts, made, strict=True))
        await store.write(partial(set_vectors, dimensions=dimensions, vectors=vectors))
