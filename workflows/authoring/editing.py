"""Sets keys in a user's TOML file, and leaves the rest of its text as it is."""

import codecs
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from mj.schema.diagnostics import Rule, fault
from mj.schema.documents import Source, load_toml
from mj.schema.values import Key, canonical, dotted, with_value


def edited(source: Source, values: Mapping[Key, Any]) -> bytes:
    """A TOML file with these keys set, and its comments, BOM and line endings kept."""
    text = _with_values(source, source.text.replace("\r\n", "\n"), list(values.items()))
    has_bom = source.path.exists() and source.path.read_bytes().startswith(codecs.BOM_UTF8)
    text = text.replace("\n", "\r\n") if "\r\n" in source.text else text
    return text.encode("utf-8-sig" if has_bom else "utf-8")


def _with_values(source: Source, text: str, values: list[tuple[Key, Any]]) -> str:
    """All at once, since tomlkit is slow. If that goes wrong, each half by itself."""
    wanted = load_toml(text)
    for key, value in values:
        wanted = with_value(wanted, key, value)
    for in_place in (True, False):
        with suppress(TOMLKitError, ValueError):
            document = tomlkit.parse(text)
            left = [pair for pair in values if not (in_place and _set_in_place(document, *pair))]
            new = document.as_string()
            for key, value in left:
                new = _appended(new, key, value)
            # tomlkit can misplace a key among dotted and split tables, so read its work back.
            if canonical(load_toml(new)) == canonical(wanted):
                return new
    if half := len(values) // 2:
        return _with_values(source, _with_values(source, text, values[:half]), values[half:])
    key = values[0][0]
    cause = f"`{dotted(key)}` cannot be added without rewriting {source.path.name}"
    raise fault(Rule.REFUSED, cause, "Write its table under a [header].", source.place(*key))


def _set_in_place(table: Any, key: Key, value: Any) -> bool:
    """False for what reads better at the end, under a header of its own."""
    if len(key) == 2 and isinstance(value, dict):
        return False
    while key[1:] and isinstance(table.get(key[0]), dict):
        table, key = table[key[0]], key[1:]
    if key[1:] and not isinstance(table, InlineTable):
        return False
    table[key[0]] = _inline(with_value({}, key, value)[key[0]])
    return True


def _appended(text: str, key: Key, value: Any) -> str:
    is_named_table = len(key) == 2 and isinstance(value, dict)
    header, pairs = (key, value) if is_named_table else (key[:-1], {key[-1]: value})
    lines = [
        f"{dotted((name,))} = {tomlkit.item(_inline(item)).as_string()}"
        for name, item in pairs.items()
    ]
    return "\n".join([text.rstrip("\n"), "", f"[{dotted(header)}]", *lines, ""])


def _inline(value: Any) -> Any:
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({name: _inline(item) for name, item in value.items()})
    return table
