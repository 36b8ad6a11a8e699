"""Writes TOML, keeping the comments and the layout of the text that it starts from."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from mj.schema.values import Table, canonical, lookup

_SECTION_START = re.compile(r"^(?=\[)", re.MULTILINE)
_QUOTED_HEADER = re.compile(r'\[([\w-]+)\."([^"\\]*)"\]')
_STAND_IN = re.compile(r'\[[\w-]+\."mj folded \d+"\]\n')


def edited(text: str, old: Table, new: Table, loads: Callable[[str], Any]) -> str:
    """`new`, as an edit of `text`, which holds `old`."""
    short, folded = _fold(text, old, new)
    for start in dict.fromkeys([short, text]) if text else ():
        # tomlkit can misplace a key among dotted and split tables, so read its work back.
        with suppress(TOMLKitError, ValueError, LookupError):
            document = tomlkit.parse(start)
            _edit(document, old, new)
            result = _STAND_IN.sub(lambda found: folded[found[0]], document.as_string())
            if canonical(loads(result)) == canonical(new):
                return result
    return tomlkit.dumps(new)


def _fold(text: str, old: Table, new: Table) -> tuple[str, dict[str, str]]:
    """tomlkit is slow, so one table stands in for each run of unchanged `[projects."..."]`."""

    def parent_if_unchanged(section: str) -> str | None:
        if (header := _QUOTED_HEADER.match(section)) and section.endswith("\n"):
            before, after = (lookup(value, *header.groups()) for value in (old, new))
            return header[1] if before is not None and _same(before, after) else None
        return None

    parts: list[str] = []
    folded = {}
    for parent, sections in groupby(_SECTION_START.split(text), parent_if_unchanged):
        part = run = "".join(sections)
        if parent:
            part = f'[{parent}."mj folded {len(parts)}"]\n'
            folded[part] = run
        parts.append(part)
    return "".join(parts), folded


def _same(one: Any, other: Any) -> bool:
    return one is other or canonical(one) == canonical(other)


def _edit(table: Any, old: Table, new: Table) -> None:
    # Last first, or tomlkit loses count of the parts of a table that is split.
    for name in [name for name in reversed(old) if name not in new]:
        del table[name]
    for name, value in new.items():
        if name in old and _same(old[name], value):
            continue
        if value and isinstance(value, dict) and isinstance(old.get(name), dict):
            _edit(table[name], old[name], value)
        else:
            table[name] = value
