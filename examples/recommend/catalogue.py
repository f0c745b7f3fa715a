"""The films, in a store's memory, where they are searched by meaning."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from stepstream.checkpoint import Memory

FILMS = ("films",)


class Film(msgspec.Struct, frozen=True):
    title: str
    year: int
    summary: str

    def __str__(self) -> str:
        return f"{self.title} ({self.year}): {self.summary}"


def read_films() -> list[Film]:
    text = Path(__file__).with_name("films.toml").read_text(encoding="utf-8")
    return [Film(title, *entry) for title, entry in tomllib.loads(text).items()]


async def load(memory: Memory, films: Iterable[Film]) -> None:
    """Make the catalogue hold these films, embedding only those that are new or changed."""
    stored = {item.key: item.value async for item in memory.search(FILMS)}
    for film in films:
        if stored.pop(film.title, None) != film:
            await memory.put(FILMS, film.title, film, text=str(film))
    for title in stored:
        await memory.delete(FILMS, title)
