"""Line and column of the keys in a TOML or JSON text. Only diagnostics pay for this."""

import json
import re
import tomllib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache

import tree_sitter_json
import tree_sitter_toml
from tree_sitter import Language, Node, Parser

from mj.schema.values import Location

_Found = Iterator[tuple[Location, Node]]
_TOML_KEYS = ("bare_key", "quoted_key", "dotted_key")


def position(text: str, syntax: str, key: Location) -> tuple[int, int]:
    """Where `key` is written, or else its nearest parent. Both numbers count from 1."""
    offset = _toml_offset(text, key) if syntax == "toml" else _json_offset(text, key)
    raw, starts = _lines(text)
    line = bisect_right(starts, offset)
    return line, len(raw[starts[line - 1] : offset].decode()) + 1


@lru_cache(maxsize=8)
def _lines(text: str) -> tuple[bytes, list[int]]:
    raw = text.encode()
    return raw, [0, *(found.end() for found in re.finditer(b"\n", raw))]


def _tree(text: str, language: object) -> Node:
    return Parser(Language(language)).parse(text.encode()).root_node


def _toml_offset(text: str, key: Location) -> int:
    offsets = _toml_offsets(text)
    while key and key not in offsets:
        key = key[:-1]
    return offsets.get(key, 0)


@lru_cache(maxsize=8)
def _toml_offsets(text: str) -> dict[Location, int]:
    """Of every key, since a table's can lie anywhere in the text."""
    offsets: dict[Location, int] = {}
    for key, node in _toml_document(_tree(text, tree_sitter_toml.language())):
        for length in range(1, len(key) + 1):
            offsets.setdefault(key[:length], node.start_byte)
    return offsets


def _children(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type not in ("comment", "ERROR")]


def _toml_key(node: Node) -> Location:
    try:
        value = tomllib.loads(f"{(node.text or b'').decode()} = 0")
    except ValueError:
        return ()
    names = []
    while isinstance(value, dict):
        ((name, value),) = value.items()
        names.append(name)
    return tuple(names)


def _toml_document(root: Node) -> _Found:
    elements: Counter[Location] = Counter()
    yield from _toml_value(root, ())
    for table in _children(root):
        if table.type in ("table", "table_array_element"):
            header = table.named_children[0]
            key: Location = ()
            for name in _toml_key(header):
                key = (*key, elements[key] - 1, name) if elements[key] else (*key, name)
            if table.type == "table_array_element":
                elements[key] += 1
                key = (*key, elements[key] - 1)
            yield key, header
            yield from _toml_value(table, key)


def _toml_value(node: Node, at: Location) -> _Found:
    for index, child in enumerate(_children(node)):
        if node.type == "array":
            yield (*at, index), child
            yield from _toml_value(child, (*at, index))
        elif child.type == "pair" and (parts := _children(child))[0].type in _TOML_KEYS:
            key = (*at, *_toml_key(parts[0]))
            yield key, parts[0]
            yield from _toml_value(parts[-1], key)


class _JsonValue:
    """Read only along the keys that are asked for: a harness's state can run to megabytes."""

    def __init__(self, offset: int, node: Node) -> None:
        self.offset, self._node = offset, node

    @cached_property
    def members(self) -> dict[str | int, _JsonValue]:
        """Of a key that is written twice, the last, which is the one that counts."""
        found: dict[str | int, _JsonValue] = {}
        for index, child in enumerate(_children(self._node)):
            if self._node.type in ("array", "document"):
                found[index] = _JsonValue(child.start_byte, child)
            elif child.type == "pair":
                parts = _children(child)
                with suppress(ValueError):
                    name = json.loads(parts[0].text or b"")
                    found[name] = _JsonValue(child.start_byte, parts[-1])
        return found


@lru_cache(maxsize=2)
def _json_document(text: str) -> _JsonValue:
    return _JsonValue(0, _tree(text, tree_sitter_json.language()))


def _json_offset(text: str, key: Location) -> int:
    value, offset = _json_document(text).members.get(0), 0
    for part in key:
        if value := value and value.members.get(part):
            offset = value.offset
    return offset
