"""Sets keys in a user's TOML file, and leaves the rest of its text as it is."""

import codecs
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from mj.schema.diagnostics import Rule, fault
from mj.schema.documents import Source
from mj.schema.values import Key, canonical, dotted, with_value


def edited(source: Source, values: Mapping[Key, Any]) -> bytes:
    """A TOML file with these keys set, and its comments, BOM and line endings kept."""
    text, wanted = source.text.replace("\r\n", "\n"), source.value
    for key, value in values.items():
        wanted = with_value(wanted, key, value)
        for attempt in (_set_in_place, _appended):
            with suppress(TOMLKitError, ValueError):
                # tomlkit can misplace a key among dotted and split tables, so read its work back.
                if canonical(tomllib.loads(new := attempt(text, key, value))) == canonical(wanted):
                    text = new
                    break
        else:
            cause = f"`{dotted(key)}` cannot be added without rewriting {source.path.name}"
            raise fault(
                Rule.REFUSED, cause, "Write its table under a [header].", source.place(*key)
            )
    has_bom = source.path.exists() and source.path.read_bytes().startswith(codecs.BOM_UTF8)
    text = text.replace("\n", "\r\n") if "\r\n" in source.text else text
    return text.encode("utf-8-sig" if has_bom else "utf-8")


def _set_in_place(text: str, key: Key, value: Any) -> str:
    table: Any = (document := tomlkit.parse(text))
    if len(key) == 2 and isinstance(value, dict):
        raise ValueError("a named table reads better at the end")
    while key[1:] and key[0] in table:
        table, key = table[key[0]], key[1:]
    if key[1:] and not isinstance(table, InlineTable):
        raise ValueError("its table can have a header of its own")
    table[key[0]] = _inline(with_value({}, key, value)[key[0]])
    return document.as_string()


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
