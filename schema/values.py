"""Nested settings values: paths into them, comparison, and layering."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from math import isfinite
from typing import Any

from deepmerge.merger import Merger

Table = dict[str, Any]
type Key = tuple[str, ...]
# A key with array indexes, as needed to point into a file.
type Location = tuple[str | int, ...]

ABSENT: Any = sentinel("ABSENT")


def lookup(value: Any, *key: str | int, default: Any = None) -> Any:
    for part in key:
        in_table = isinstance(value, dict) and part in value
        if not in_table and not (isinstance(value, list) and part in range(len(value))):
            return default
        value = value[part]
    return value


def table_at(value: Any, *key: str | int) -> Table:
    found = lookup(value, *key)
    return found if isinstance(found, dict) else {}


def with_value(table: Table, key: Key, value: Any) -> Table:
    """A copy of `table` with `key` set, or removed if `value` is ABSENT."""
    head, *rest = key
    if rest:
        value = with_value(table_at(table, head), tuple(rest), value)
    if value is ABSENT:
        return {name: child for name, child in table.items() if name != head}
    return {**table, head: value}


def scalars_in(value: Any, at: Location = ()) -> Iterator[tuple[Location, Any]]:
    if isinstance(value, dict | list):
        for part, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from scalars_in(child, (*at, part))
    else:
        yield at, value


def strings_in(value: Any) -> Iterator[tuple[Location, str]]:
    return ((key, found) for key, found in scalars_in(value) if isinstance(found, str))


def not_json(value: Any) -> Iterator[Location]:
    """Where a TOML value holds what JSON cannot."""
    for key, found in scalars_in(value):
        if not isinstance(found, str | int) and not (isinstance(found, float) and isfinite(found)):
            yield key


def map_strings(value: Any, change: Callable[[str], str], *, keys: bool = False) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change, keys=keys) for item in value]
    if isinstance(value, dict):
        return {
            change(name) if keys else name: map_strings(child, change, keys=keys)
            for name, child in value.items()
        }
    return value


def canonical(value: Any, *, ordered: bool = False) -> str:
    """Equal for equal values. Unlike `==`, it tells `true` from `1`."""
    return json.dumps(whole_numbers(value), sort_keys=not ordered, default=repr)


def whole_numbers(value: Any) -> Any:
    # JavaScript harnesses write 1.0 back as 1.
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list):
        return [whole_numbers(item) for item in value]
    if isinstance(value, dict):
        return {name: whole_numbers(child) for name, child in value.items()}
    return value


def matches(key: Location, patterns: Iterable[Key]) -> bool:
    """Whether `key` is one of `patterns`, in which `*` stands for any one name."""
    return any(
        len(key) == len(pattern)
        and all(wanted in ("*", part) for wanted, part in zip(pattern, key, strict=True))
        for pattern in patterns
    )


def dotted(key: Location) -> str:
    """A key as TOML spells it."""
    spelt = ""
    for part in key:
        if isinstance(part, int):
            spelt += f"[{part}]"
        else:
            bare = re.fullmatch(r"[A-Za-z0-9_-]+", part)
            spelt += "." + (part if bare else json.dumps(part, ensure_ascii=False))
    return spelt.removeprefix(".")


def layer(
    base: Table, over: Table, *, sets: Iterable[Key] = (), whole: Iterable[Key] = ()
) -> Table:
    """Lay `over` on `base`, changing neither.

    Tables merge and anything else replaces, except that arrays at `sets` are joined and tables
    at `whole` replace.
    """

    def tables(merger: Merger, path: list[str], lower: Table, upper: Table) -> Table:
        if matches(tuple(path), whole):
            return upper
        return lower | {
            name: merger.value_strategy([*path, name], lower[name], value)
            if name in lower
            else value
            for name, value in upper.items()
        }

    def arrays(_: Merger, path: list[str], lower: list[Any], upper: list[Any]) -> list[Any]:
        if not matches(tuple(path), sets):
            return upper
        present = {canonical(item) for item in lower}
        return lower + [item for item in upper if canonical(item) not in present]

    merger = Merger([(dict, tables), (list, arrays)], ["override"], ["override"])
    return merger.merge(base, over)


def tables(value: Any, *key: str) -> list[Table]:
    found = lookup(value, *key)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []
