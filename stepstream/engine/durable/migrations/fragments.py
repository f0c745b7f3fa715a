"""Migrates what is only part of a state: a task's update, or the argument of a `Send`.

A migration is written for a whole state. Given a part, it would miss a field that it reads, and
add its new fields to every part. So it is always given a whole one: the state with the part laid
over it. What then differs from the migrated state is the migrated part.

A write to a reducer field is not a value of that field. Items for a list are therefore put after
the list's own, and found again in what comes out. Any other write stands in for the value, and is
refused if the migration proves to mix something else into it.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from msgspec.structs import replace

from stepstream.channels.schema import Schema
from stepstream.checkpoint.format.bodies import Write
from stepstream.checkpoint.format.codec import TAG
from stepstream.checkpoint.format.fingerprint import fingerprint
from stepstream.checkpoint.format.head import value_of
from stepstream.checkpoint.format.ops import Put
from stepstream.engine.durable.migrations.chain import Chain, Fields, is_identical
from stepstream.errors import ResumeError


class Fragments:
    """Migrates parts of `state`, which has not been migrated itself, for today's `schema`.

    A state that `is_made_up` has only been put together so that the migrations can run.
    """

    def __init__(
        self, chain: Chain, state: Fields, schema: Schema[Any] | None, is_made_up: bool = False
    ) -> None:
        self.chain, self._state, self._is_made_up = chain, state, is_made_up
        self._fields: Collection[str] = schema.fields if schema else ()
        self._reducers: Collection[str] = schema.reducers if schema else ()
        self._leads: dict[str, set[str] | None] = {}

    @cached_property
    def migrated(self) -> Fields:
        """The state after the migrations."""
        return self.chain.fields(self._state)

    @cached_property
    def _unsteady(self) -> set[str]:
        """The fields that come out differently each time, as a random id does."""
        first, second = self.migrated, self.chain.fields(self._state)
        return {name for name in first if not self._same(first[name], second.get(name))}

    def _same(self, a: Any, b: Any) -> bool:
        return a is b or fingerprint(a, self.chain.packer) == fingerprint(b, self.chain.packer)

    def _differing(self, new: Fields, old: Fields) -> set[str]:
        steady = new.keys() - self._unsteady
        return {name for name in steady if name not in old or not self._same(new[name], old[name])}

    def overlaid(self, part: Fields) -> Fields:
        """The state with `part` laid over it, after the migrations."""
        return self.chain.fields(self._state | part)

    def _leads_to(self, name: str, value: Any) -> set[str] | None:
        """The fields that the migrations make of `name`, found by trying other values there.

        None if they raise for all of those.
        """
        if name not in self._leads:
            actual, found = self.overlaid({name: value}), []
            for other in _others_like(value):
                with suppress(ResumeError):
                    found.append(self._differing(actual, self.overlaid({name: other})))
            self._leads[name] = set[str]().union(*found) if found else None
        return self._leads[name]

    def successors(self, name: str, value: Any) -> set[str]:
        """The fields that replace `name`. In doubt, the new ones that no other leads to."""
        if not self.chain.has_functions:
            return {self.chain.field(name)}
        if name in self.migrated and name in self._fields:
            return {name}
        found = self._leads_to(name, value)
        added = self.migrated.keys() - self._state.keys()
        if found is not None:
            return found or added & self._unsteady
        for other in self._state.keys() - self.migrated.keys() - {name}:
            theirs = self._leads_to(other, self._state[other])
            if theirs is None and self._is_made_up:
                raise self.chain.error(
                    f"a Send gives a subgraph {name!r}, and what the migrations make of that "
                    f"cannot be told from what they make of {other!r}. Rename it with a Rename"
                )
            added -= theirs or set()
        return added

    def argument(self, given: Fields) -> Fields:
        """The fields of a `Send`'s argument. One that is not a field of the state is never lost."""
        if not self.chain.has_functions:
            return self.chain.fields(given)
        whole = self.overlaid(given)
        if given.keys() >= self._state.keys() and not self._is_made_up:
            names, own = set(whole), {}
        else:
            names = self._differing(whole, self.migrated) | given.keys()
            gone = {
                name: self.successors(name, given[name]) for name in given.keys() - whole.keys()
            }
            names.update(*gone.values())
            own = {n: given[n] for n, found in gone.items() if not found and n not in self._state}
        # Many Sends may hold one large value of the state, which is then stored once.
        made = {name: value for name, value in whole.items() if name in names}
        for name in made.keys() & self.migrated.keys():
            if is_identical(made[name], self.migrated[name]):
                made[name] = self.migrated[name]
        return made | own

    def updates(self, updates: Sequence[Sequence[Write]]) -> list[list[Write]]:
        """The writes of each of `updates`, which are to be merged in this order."""
        if not self.chain.has_functions:
            return [list(map(self._renamed, update)) for update in updates]
        operands = self._operands([write for update in updates for write in update])
        migrated = self._assignments([[w for w in u if id(w) not in operands] for u in updates])
        for update, writes in zip(updates, migrated, strict=True):
            last_overwrite = {w.field: place for place, w in enumerate(update) if w.overwrite}
            for place, write in enumerate(update):
                if place > last_overwrite.get(write.field, -1):
                    writes += operands.get(id(write), ())
        return migrated

    def _renamed(self, write: Write) -> Write:
        value = self.chain.classes(value_of(write.op))
        return replace(write, field=self.chain.field(write.field), op=Put(value))

    def _assignments(self, updates: list[list[Write]]) -> list[list[Write]]:
        """Writes that replace a value. Each update is laid over those before it."""
        so_far: Fields = {}
        before, made = self.migrated, [dict[str, Write]() for _ in updates]
        latest: dict[str, int] = {}
        for index, update in enumerate(updates):
            if not update:
                continue
            given = {write.field: value_of(write.op) for write in update}
            held = self._state | so_far
            so_far |= given
            after = self.overlaid(so_far)
            names = self._differing(after, before) | given.keys()
            for name in given.keys() - after.keys():
                if is_identical(given[name], held.get(name)):  # which makes no difference
                    names |= self.successors(name, given[name])
                else:
                    names |= self._leads_to(name, given[name]) or self._unsteady
            overwrites = any(write.overwrite for write in update)
            for name in sorted(names & after.keys()):
                if overwrites or name not in self._reducers:
                    made[index][name] = Write(name, Put(after[name]), name in self._reducers)
                    # Two fields that have become one must not clash. The later value has both.
                    if name in latest and given.keys() != {w.field for w in updates[latest[name]]}:
                        del made[latest[name]][name]
                    latest[name] = index
            before = after
        return [list(writes.values()) for writes in made]

    def _operands(self, writes: list[Write]) -> dict[int, list[Write]]:
        """What becomes of those of `writes` that are for a reducer, by the id of each."""
        by_field: dict[str, list[Write]] = {}
        for write in writes:
            holds_one_value = write.field in self._fields and write.field not in self._reducers
            may_be_reduced = write.is_reduced or (self._reducers and not holds_one_value)
            if may_be_reduced and not write.overwrite:
                by_field.setdefault(write.field, []).append(write)
        operands = {}
        for name, alike in by_field.items():
            values = [value_of(write.op) for write in alike]
            together = self._as_items(name, values)  # one call, for a fan-out of any width
            for place, (write, value) in enumerate(zip(alike, values, strict=True)):
                found = together[place : place + 1] or self._as_items(name, [value])
                made = found[0] if found else self._as_value(name, value, write.is_reduced)
                if made is not None:
                    operands[id(write)] = made
        return operands

    def _as_items(self, name: str, values: list[Any]) -> list[list[Write]]:
        """The writes for each of `values`, taken as items to append. Empty if they are not."""
        held = self._state.get(name, [])
        if type(held) is not list:
            return []
        groups = [value if type(value) is list else [value] for value in values]
        bounds = list(accumulate(map(len, groups), initial=0))
        try:
            grown = self.overlaid({name: held + [item for group in groups for item in group]})
        except ResumeError:
            return []
        made: list[list[Write]] = [[] for _ in values]
        for target in (field for field in self._reducers if field in grown):
            before = self.migrated.get(target, [])
            if self._same(grown[target], before):
                continue
            items = self._inserted(before, grown[target], target in self._unsteady)
            if items is None or (len(values) > 1 and items and len(items) != bounds[-1]):
                return []
            spans = pairwise(bounds) if len(values) > 1 else [(0, len(items))]
            for value, writes, (start, stop) in zip(values, made, spans, strict=True):
                own = items[start:stop]
                pieces = [own] if own and type(value) is list else own
                writes += (Write(target, Put(piece), is_reduced=True) for piece in pieces)
        return made if any(made) else []

    def _inserted(self, before: Any, after: Any, is_unsteady: bool) -> list[Any] | None:
        """The items that `after` has beside those of `before`, if they are in one run."""
        if type(before) is not list or type(after) is not list or len(after) < len(before):
            return None
        if is_unsteady:
            return after[len(before) :]
        agreeing = map(self._same, before, after)
        start = next((place for place, agrees in enumerate(agreeing) if not agrees), len(before))
        stop = start + len(after) - len(before)
        return after[start:stop] if self._same(after[stop:], before[start:]) else None

    def _as_value(self, name: str, value: Any, is_reduced: bool) -> list[Write] | None:
        """The writes for `value`, taken as the field's own. None if it was not for a reducer."""
        whole = self.overlaid({name: value})
        names = self._differing(whole, self.migrated)
        if name in whole:
            names.add(name)
        elif (found := self._leads_to(name, value)) is not None:
            names |= found
        if is_reduced and not names:  # the write equals the value, so it changed nothing here
            names = self.successors(name, value)
        targets = [field for field in self._reducers if field in names and field in whole]
        if not targets and is_reduced and (names - self._unsteady) & whole.keys():
            raise self._refusal(name, "the migrations leave that write no reducer to go through")
        if not targets:
            return [] if is_reduced else None
        blank: Fields = {}
        for empty in _empty_like(value):
            with suppress(ResumeError):
                blank = self.overlaid({name: empty})
        writes = []
        for target in targets:
            made, extra = whole[target], blank.get(target)
            if extra and extra not in _empty_like(extra) and not self._same(made, value):
                if self._same(made, extra):
                    continue
                if not all(type(each) is dict and TAG not in each for each in (value, made, extra)):
                    raise self._refusal(name, f"in {target!r} that write cannot be told apart")
                added = {key for key in extra.keys() - value.keys() if made.get(key) == extra[key]}
                made = {key: item for key, item in made.items() if key not in added}
            writes.append(Write(target, Put(made), is_reduced=True))
        return writes

    def _refusal(self, name: str, why: str) -> ResumeError:
        return self.chain.error(
            f"a finished task has written to {name!r}, and {why}. Let the older code finish the "
            "step, or rewind the thread to its last checkpoint"
        )


def _empty_like(packed: Any) -> list[Any]:
    """The empty value of the same type, if the type has one."""
    if type(packed) is dict and TAG in packed:
        is_collection = "." not in packed[TAG] and type(packed.get("v")) is list
        return [packed | {"v": []}] if is_collection else []
    return [] if packed is None else [type(packed)()]


def _others_like(packed: Any) -> list[Any]:
    """Some packed values that differ from `packed`, and that a migration may well take for it."""
    others = [None, *_empty_like(packed)]
    if type(packed) is bool:
        others.append(not packed)
    elif type(packed) in (int, float):
        others.append(packed // 2 if packed else packed + 1)
    elif type(packed) is str:
        others.append(packed + "0")
    elif type(packed) is list:
        others += [packed * 2] if packed else [[0], [""], [None]]
    elif type(packed) is dict:
        parts = {key: part for key, part in packed.items() if not key.startswith(TAG)}
        others.append(packed | {key: _others_like(part)[-1] for key, part in parts.items()})
    elif packed is None:
        others += [0, ""]
    return [other for other in others if other != packed]
