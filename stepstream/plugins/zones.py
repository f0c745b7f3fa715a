"""The type plugins that store the time zones of pytz and dateutil."""

import os
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from stepstream.channels.types.plugin import TypePlugin
from stepstream.control import Codec


class PytzPlugin(TypePlugin):
    """pytz makes a class for each zone, and an instance for each offset that the zone has had."""

    def __init__(self) -> None:
        import pytz

        self._pytz = pytz

    def owns(self, cls: type) -> bool:
        return issubclass(cls, self._pytz.BaseTzInfo)

    def stored_as(self, cls: type) -> Any:
        return self._pytz.BaseTzInfo

    def codecs(self) -> Iterable[Codec[Any]]:
        return [Codec(self._pytz.BaseTzInfo, lambda zone: list(zone.__reduce__()[1]), self._zone)]

    def _zone(self, parts: list[Any]) -> Any:
        """`parts` are nothing for UTC, the minutes of a fixed offset, or a name and an offset."""
        if not parts:
            return self._pytz.utc
        if isinstance(parts[0], str):
            return self._pytz.tzinfo.unpickler(*parts)  # a lookup by name, which reads no pickle
        return self._pytz.FixedOffset(*parts)


class DateutilPlugin(TypePlugin):
    """Stores the zones that `dateutil.tz` and its parser give."""

    def codecs(self) -> Iterable[Codec[Any]]:
        from dateutil import tz

        return [
            Codec(tz.tzutc, lambda _: None, lambda _: tz.tzutc()),
            Codec(tz.tzoffset, lambda z: [z.tzname(None), z.utcoffset(None)], _fixed_zone),
            Codec(tz.tzstr, _rule_of, lambda parts: tz.tzstr(*parts)),
            Codec(tz.tzfile, _name_of, _named_zone),
            Codec(tz.tzlocal, _describe_local, _local_zone),
        ]


def _fixed_zone(parts: list[Any]) -> Any:
    from dateutil import tz

    return tz.tzoffset(*parts)


def _rule_of(zone: Any) -> list[Any]:
    """The text of a `tzstr`, and whether the sign in it was read as POSIX has it."""
    return [zone._s, type(zone)(zone._s) != zone]


def _name_of(zone: Any) -> str:
    return getattr(zone, "key", None) or _name_in(zone._filename)


def _name_in(path: str) -> str:
    """The name of the zone in a file such as /usr/share/zoneinfo/Europe/Paris or a link to one."""
    resolved = path if "zoneinfo/" in path else os.path.realpath(path)
    name = resolved.rpartition("zoneinfo/")[2] if os.path.isabs(path) else path
    if os.path.isabs(name):
        raise ValueError(f"the time zone in {path} has no name")
    return name


def _named_zone(name: str) -> Any:
    from dateutil import tz

    # `gettz` would open any path.
    zone = None if os.path.isabs(name) or ".." in name else tz.gettz(name)
    if zone is None:
        raise ValueError(f"this machine has no time zone named {name!r}")
    return zone


def _seasons(zone: Any) -> list[list[Any]]:
    """A zone's name and offset in winter and in summer."""
    times = (datetime(2025, month, 1, tzinfo=zone) for month in (1, 7))
    return [[time.tzname(), time.utcoffset() or timedelta()] for time in times]


def _describe_local(zone: Any) -> list[Any]:
    """The local zone is another on another machine, where the stored time must not shift."""
    winter, summer = _seasons(zone)
    path = os.environ.get("TZ", "").lstrip(":") or "/etc/localtime"
    return [winter, summer, None if winter == summer else _name_in(path)]


def _local_zone(parts: list[Any]) -> Any:
    from dateutil import tz

    *seasons, name = parts
    if seasons == _seasons(tz.tzlocal()):
        return tz.tzlocal()
    return _fixed_zone(seasons[0]) if name is None else _named_zone(name)
