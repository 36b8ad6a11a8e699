"""Checks a harness's settings against a table of the shapes that it takes.

A shape is a `Kind`, a tuple of the allowed strings, `[shape]` for an array, a dict for a table,
or a function that picks a shape for the value. In a dict, `*` stands for any other key, and a key
that ends in `!` is required. Keys that a dict does not list always pass.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mj.renderers.draft import Draft
from mj.schema.diagnostics import Place, Rule
from mj.schema.documents import Source, place_in
from mj.schema.values import Location, dotted, lookup


@dataclass(frozen=True)
class Kind:
    wanted: str
    holds: Callable[[Any], object]


type Shape = Kind | tuple[str, ...] | list[Shape] | dict[str, Shape] | Callable[[Any], Shape]

ANY = Kind("any value", lambda _: True)
STRING = Kind('a string, in "quotes"', lambda value: isinstance(value, str))
FILLED = Kind("a string that is not blank", lambda value: isinstance(value, str) and value.strip())
BOOL = Kind("true or false, without quotes", lambda value: isinstance(value, bool))
INTEGER = Kind("a whole number, without quotes", lambda value: type(value) is int)
COUNT = Kind("a whole number, 0 or more", lambda value: type(value) is int and value >= 0)
STRINGS: Shape = [STRING]


def each(shape: Shape, keys: str) -> dict[str, Shape]:
    return dict.fromkeys(keys.split(), shape)


def by_type(otherwise: Shape, shapes: dict[type, Shape]) -> Shape:
    return lambda value: shapes.get(type(value), otherwise)


def nullable(shape: Shape) -> Shape:
    return by_type(shape, {type(None): ANY})


def tagged_by(key: str, variants: dict[str, dict[str, Shape]]) -> Shape:
    """A table whose other keys depend on the value of `key`."""
    tag: dict[str, Shape] = {f"{key}!": tuple(variants)}
    return lambda value: tag | variants.get(str(lookup(value, key)), {})


@dataclass(frozen=True)
class Misfit:
    key: Location
    problem: str
    remedy: str
    # Whether something is absent, so that another layer may supply it.
    is_gap: bool = False


def misfits(value: Any, shape: Shape, at: Location = ()) -> Iterator[Misfit]:
    if callable(shape):
        yield from misfits(value, shape(value), at)
    elif isinstance(shape, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from misfits(item, shape[0], (*at, index))
    elif isinstance(shape, dict) and isinstance(value, dict):
        for name, child in value.items():
            inner = shape.get(f"{name}!", shape.get(name, shape.get("*", ANY)))
            yield from misfits(child, inner, (*at, name))
        for name, inner in shape.items():
            if name.endswith("!") and name[:-1] not in value:
                remedy = f"Add `{name[:-1]}`: {_wanted(inner)}."
                # Arrays are never merged by element, so no layer can add to one's tables.
                is_gap = not any(isinstance(part, int) for part in at)
                yield Misfit(at, f"has no `{name[:-1]}`", remedy, is_gap)
    elif not (
        shape.holds(value)
        if isinstance(shape, Kind)
        else isinstance(shape, tuple) and value in shape
    ):
        yield Misfit(at, "has a value that is not allowed", f"Make it {_wanted(shape)}.")


def report_misfit(
    draft: Draft, rule: Rule, outcome: str, misfit: Misfit, value: Any, sources: Sequence[Source]
) -> None:
    """`value` is what `sources` merge to, and `outcome` what the harness does about the misfit."""
    key, place = _written_at(misfit.key, value, sources)
    subject = f"`{dotted(key)}`" if key else "it"
    cause = f"{outcome}: {subject} {misfit.problem}"
    if misfit.is_gap:
        draft.report_missing(rule, cause, misfit.remedy, place, f"the rest of {subject}")
    else:
        draft.report(rule, cause, misfit.remedy, place)


def _written_at(
    key: Location, value: Any, sources: Sequence[Source]
) -> tuple[Location, Place | None]:
    """An array that was joined from several layers has other indexes than its files."""
    cut = next((depth for depth, part in enumerate(key) if isinstance(part, int)), None)
    if cut is not None and len(sources) > 1:
        item = lookup(value, *key[: cut + 1])
        for source in reversed(sources):
            if isinstance(items := lookup(source.value, *key[:cut]), list) and item in items:
                key = (*key[:cut], items.index(item), *key[cut + 1 :])
                return key, place_in([source], key)
    return key, place_in(sources, key)


def _wanted(shape: Shape) -> str:
    if callable(shape):
        return _wanted(shape(...))
    if isinstance(shape, Kind):
        return shape.wanted
    if isinstance(shape, tuple):
        return ("one of " if shape[1:] else "") + ", ".join(f'"{choice}"' for choice in shape)
    return "an array, in [brackets]" if isinstance(shape, list) else "a table of keys and values"
