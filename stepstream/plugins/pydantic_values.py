"""How pydantic's classes other than models are stored: URLs, secrets and the like."""

from collections.abc import Iterator
from typing import Any

import pydantic
import pydantic_core
from pydantic import networks

from stepstream.control import Codec


def value_codecs() -> list[Codec[Any]]:
    """A codec for each such class that exists now, the program's own subclasses included."""
    url_bases = [networks.AnyUrl, networks.PostgresDsn.__base__]
    urls = [pydantic_core.Url, pydantic_core.MultiHostUrl, *_families(*url_bases)]
    secrets = _families(pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
    zone, address = pydantic_core.TzInfo, networks.NameEmail
    return [
        *(Codec(cls, str, cls) for cls in urls),
        *(Codec(cls, cls.get_secret_value, cls) for cls in secrets),
        Codec(address, lambda each: [each.name, each.email], lambda parts: address(*parts)),
        Codec(zone, lambda each: each.utcoffset(None).total_seconds(), zone),
    ]


def _families(*bases: Any) -> Iterator[Any]:
    for base in bases:
        yield base
        yield from _families(*base.__subclasses__())
