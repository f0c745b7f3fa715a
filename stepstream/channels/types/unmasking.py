"""Converts JSON that a client may have copied from a held value, keeping what the masks hid.

The real values are put into the JSON, so that validators see a whole and valid value. After the
conversion the held objects themselves are put back, since a validator may have changed them again.
A mask for which no real value is found is refused.
"""

from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping
from enum import Enum, auto
from typing import Any

from stepstream.channels.types.codec_values import offering
from stepstream.channels.types.echo import Echo, find_echo, is_object, is_plugins_value
from stepstream.channels.types.layout import keys_of
from stepstream.channels.types.misfit import NO_REAL_VALUE
from stepstream.channels.types.pairing import canonical, pair_items
from stepstream.channels.types.registry import plugin_of
from stepstream.channels.types.to_json import FOR_CLIENTS, UNMASKED
from stepstream.channels.values.shapes import shape_of


class Purpose(Enum):
    """What the client's JSON is, in relation to the held value."""

    REPLACEMENT = auto()
    """Its next version. Whatever is unchanged stays exactly as it is."""
    ANSWER = auto()
    """An answer to the question that showed it, which may be of another type."""
    ADDITION = auto()
    """Items for a reducer. One that looks like a held item is a new one all the same."""


def convert_echo(
    convert: Callable[[Any], Any],
    data: Any,
    held: Any,
    shown: Any,
    path: str,
    purpose: Purpose,
    classes: Container[type] | None = None,
) -> Any:
    """Convert `data`, taking from `held` what has come back masked. Raises ValueError.

    Args:
        convert: Converts parsed JSON, or raises ValueError.
        data: The client's JSON.
        held: The value that the client was shown.
        shown: The parsed JSON that it was shown as.
        path: What an error calls the value.
        purpose: What `data` is for.
        classes: The only models that `convert` can make, if that is known.

    Returns:
        The value. If a replacement changes nothing, that is `held` itself.
    """
    may_have_masks = UNMASKED.parsed(held) != shown
    is_editable = is_object(held) or is_plugins_value(held)
    if not may_have_masks and purpose is not Purpose.REPLACEMENT and not is_editable:
        return convert(data)
    echo = find_echo(data, shown, held, classes, may_be_edit=purpose is not Purpose.ADDITION)
    if echo is not None and echo.is_unchanged and purpose is Purpose.REPLACEMENT:
        return held
    if echo is None:
        value = convert(data)
    else:
        with offering(mask.held for mask in echo.masks()):
            value = _restored(_converted(convert, echo, path), echo, path, purpose)
    if may_have_masks:
        _refuse_masks(value, find_echo(shown, shown, held, classes), path)
    return value


def _converted(convert: Callable[[Any], Any], echo: Echo, path: str) -> Any:
    try:
        return convert(echo.unmasked(only_secrets=False))
    except ValueError as error:
        if not echo.is_masked:
            raise
        fault = error
    try:  # A serializer may only change the format, which a validator then insists on.
        return convert(echo.unmasked(only_secrets=True))
    except ValueError:
        hidden = (text for mask in echo.masks() for _, text in _texts(UNMASKED.parsed(mask.held)))
        if any(text and repr(text)[1:-1][:12] in repr(str(fault)) for text in hidden):
            raise ValueError(f"{path} is not valid with its masked values put back") from None
        raise fault from None


def _restored(value: Any, echo: Echo, path: str, purpose: Purpose) -> Any:
    """`value`, which was converted from `echo.sent`, with the held objects back in it."""
    if echo.is_masked and not echo.parts:
        return echo.held
    if echo.is_unchanged and _is_kept_whole(value, echo, purpose):
        return echo.held
    if type(value) is type(echo.held) and is_object(value):
        return _restored_model(value, echo, path, purpose)
    is_same_class = type(value) is type(echo.held)
    if is_same_class and is_plugins_value(value) and not echo.parts:
        keep_hidden = plugin_of(type(value)).keep_hidden
        return value if purpose is Purpose.ADDITION else keep_hidden(echo.held, value)
    # Outside its model, a field that only that model's serializer masks would be shown to all.
    stays_masked = not is_object(echo.held) or all(mask.is_secret for mask in echo.masks())
    kinds = dict if isinstance(echo.sent, dict) else (list, tuple, deque)
    if stays_masked and echo.parts and isinstance(value, kinds) and len(value) == len(echo.places):
        return _restored_items(value, echo, path, purpose)
    if echo.is_masked and not _has_only_own_masks(value, echo):
        raise ValueError(f"{path} has a part that {NO_REAL_VALUE}")
    return value


def _has_only_own_masks(value: Any, echo: Echo) -> bool:
    """Whether all that was put into `value` in place of masks is masked again, as in a set."""
    shown = {text for _, text in _texts(FOR_CLIENTS.parsed(value))}
    masks = list(echo.masks())
    return all(mask.is_secret and mask.sent in shown for mask in masks) and shown.isdisjoint(
        text for mask in masks for _, text in _texts(UNMASKED.parsed(mask.held))
    )


def _is_kept_whole(value: Any, echo: Echo, purpose: Purpose) -> bool:
    if purpose is Purpose.REPLACEMENT:
        # Unless a validator has worked this part out anew, from another that has changed.
        return echo.is_masked or canonical(value) == canonical(echo.held) or is_object(echo.held)
    return purpose is Purpose.ANSWER and type(value) is type(echo.held) and is_object(value)


def _restored_model(value: Any, echo: Echo, path: str, purpose: Purpose) -> Any:
    cls = type(value)
    shape, names = shape_of(cls), keys_of(cls).read
    assert shape is not None
    contents = shape.open(value)
    for key, part in echo.parts.items():
        if names.get(key) in contents:
            contents[names[key]] = _restored(contents[names[key]], part, f"{path}.{key}", purpose)
    value = shape.build(contents)
    # A model may allow keys beyond its fields.
    for key in [key for key in echo.parts if key not in names and hasattr(value, key)]:
        part = echo.parts[key]
        setattr(value, key, _restored(getattr(value, key), part, f"{path}.{key}", purpose))
    if echo.is_edit and purpose is not Purpose.ADDITION:
        return plugin_of(cls).keep_hidden(echo.held, value)
    return value


def _restored_items(value: Any, echo: Echo, path: str, purpose: Purpose) -> Any:
    is_dict = isinstance(value, dict)
    items = list(value.values() if is_dict else value)
    if is_dict:
        written = FOR_CLIENTS.parsed(dict.fromkeys(value))
        own_keys = {key: index for index, key in enumerate(written)}
        places = {key: own_keys.get(key, index) for index, key in enumerate(echo.places)}
    else:  # a validator may have sorted them
        places = pair_items(dict(enumerate(echo.sent)), dict(enumerate(FOR_CLIENTS.parsed(items))))
        places = {} if _all_alike_or_in_place(places, echo) else places
    for place, part in echo.parts.items():
        index = places.get(place, place)
        items[index] = _restored(items[index], part, f"{path}[{place!r}]", purpose)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), items)
    value = value.copy()
    for place, item in zip(list(value) if is_dict else range(len(items)), items, strict=True):
        value[place] = item
    return value


def _all_alike_or_in_place(places: Mapping[int, int], echo: Echo) -> bool:
    """Whether no item is known to have moved. A new secret looks like any mask, but is none."""
    moved = (place for place, index in places.items() if place != index)
    return not any(isinstance(echo.sent[place], dict | list) for place in moved)


def _refuse_masks(value: Any, all_shown: Echo | None, path: str) -> None:
    """Raise if `value` has, as if it were real, text that masks some part of the held value.

    A mask is any text that was shown and is not held, unless it was computed or only respelt.
    """
    if all_shown is None:
        return
    real = {text.strip().casefold() for _, text in _texts(UNMASKED.parsed(all_shown.held))}
    shown = {text for _, text in _texts(all_shown.sent)}
    shown.difference_update(text for _, text in _texts(list(all_shown.computed())))
    masks = {text for text in shown if text.strip().casefold() not in real}
    for place, text in _texts(UNMASKED.parsed(value)) if masks else ():
        if text in masks:
            raise ValueError(f"{path}{place} {NO_REAL_VALUE}")


def _texts(data: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple["_Path", str]]:
    """Each string in parsed JSON, apart from keys, with its path."""
    if isinstance(data, str):
        yield _Path(path), data
    elif isinstance(data, dict | list):
        for place, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _texts(item, (*path, place))


class _Path(tuple[Any, ...]):
    """Keys and indexes, which are spelt out only if they are shown."""

    def __str__(self) -> str:
        return "".join(f"[{step!r}]" for step in self)
