import dataclasses
import enum
from datetime import timedelta

import pydantic

NOTES = ("notes",)
BRIEF = timedelta(microseconds=1)
WORDS = ("tea", "coffee", "cats", "dogs")


class Kind(enum.Enum):
    FACT = "fact"
    TASK = "task"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


@dataclasses.dataclass
class Place:
    city: str


class Profile(pydantic.BaseModel, extra="allow"):
    name: str
    kind: Kind = Kind.FACT
    home: Place | None = None


class Counts:
    """An embedding that counts a few words. It notes the texts that it is given."""

    def __init__(self, words=WORDS):
        self.words, self.texts = words, []

    def __call__(self, texts):
        self.texts += texts
        return [[text.count(word) for word in self.words] for text in texts]


async def keys(listing):
    return [item.key async for item in listing]


async def contents(memory):
    return {(item.namespace, item.key): item.value async for item in memory.search()}


def file_bytes(path):
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
