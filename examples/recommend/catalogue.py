"""The films, in a pgvector table that is searched by meaning."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

import msgspec
from psycopg_pool import ConnectionPool

from .embedder import DIMENSIONS, Embedder

# A few thousand rows are scanned exactly in milliseconds. For more, add an HNSW index.
SCHEMA = f"""
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE IF NOT EXISTS recommend_films (
    title text PRIMARY KEY,
    year integer NOT NULL,
    summary text NOT NULL,
    embedding vector({DIMENSIONS}) NOT NULL
)"""
SELECT = "SELECT title, year, summary FROM recommend_films"
UPSERT = """
INSERT INTO recommend_films VALUES (%s, %s, %s, %s::vector)
ON CONFLICT (title) DO UPDATE
SET year = excluded.year, summary = excluded.summary, embedding = excluded.embedding"""


class Film(msgspec.Struct, frozen=True):
    title: str
    year: int
    summary: str

    def __str__(self) -> str:
        return f"{self.title} ({self.year}): {self.summary}"


def read_films() -> list[Film]:
    text = Path(__file__).with_name("films.toml").read_text(encoding="utf-8")
    return [Film(title, *entry) for title, entry in tomllib.loads(text).items()]


class Catalogue:
    """Its calls block, so make them from a thread or a plain `def` node."""

    def __init__(self, pool: ConnectionPool, embedder: Embedder) -> None:
        self._pool = pool
        self.embedder = embedder

    def load(self, films: Iterable[Film]) -> None:
        """Make the table hold these films, embedding only those that are new or changed."""
        wanted = set(films)
        with self._pool.connection() as db:
            # Several workers may start at once, and IF NOT EXISTS does not guard against that.
            db.execute("SELECT pg_advisory_xact_lock(hashtext('recommend_films'))")
            db.execute(SCHEMA)
            titles = [film.title for film in wanted]
            db.execute("DELETE FROM recommend_films WHERE title <> ALL(%s)", [titles])
            for film in wanted - {Film(*row) for row in db.execute(SELECT)}:
                db.execute(UPSERT, [film.title, film.year, film.summary, self._vector(str(film))])

    def nearest(self, text: str, count: int) -> list[Film]:
        """The `count` films nearest to `text` by cosine distance, nearest first."""
        vector = self._vector(text)
        with self._pool.connection() as db:
            query = f"{SELECT} ORDER BY embedding <=> %s::vector LIMIT %s"
            return [Film(*row) for row in db.execute(query, [vector, count])]

    def _vector(self, text: str) -> str:
        return msgspec.json.encode(self.embedder.embed(text)).decode()  # pgvector's text form
