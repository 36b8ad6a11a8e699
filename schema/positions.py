"""Line and column of the keys in a TOML or JSON text. Only diagnostics pay for this."""

import json
import tomllib
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import tree_sitter_json
import tree_sitter_toml
from tree_sitter import Language, Node, Parser

from mj.schema.diagnostics import line_and_column
from mj.schema.values import Location

_Found = Iterator[tuple[Location, Node]]
_TOML_KEYS = ("bare_key", "quoted_key", "dotted_key")


def position(text: str, syntax: str, key: Location) -> tuple[int, int]:
    """Where `key` is written, or else its nearest parent. Both numbers count from 1."""
    offsets = _offsets(text, syntax)
    while key and key not in offsets:
        key = key[:-1]
    before = text.encode()[: offsets.get(key, 0)].decode()
    return line_and_column(before)


@lru_cache(maxsize=8)
def _offsets(text: str, syntax: str) -> dict[Location, int]:
    grammar = tree_sitter_toml if syntax == "toml" else tree_sitter_json
    root = Parser(Language(grammar.language())).parse(text.encode()).root_node
    offsets: dict[Location, int] = {}
    for key, node in _toml_document(root) if syntax == "toml" else _json_document(root):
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


def _json_document(root: Node) -> _Found:
    for value in _children(root):
        yield from _json_value(value, ())


def _json_value(node: Node, at: Location) -> _Found:
    for index, child in enumerate(_children(node)):
        if node.type == "array":
            yield (*at, index), child
            yield from _json_value(child, (*at, index))
        elif child.type == "pair":
            parts = _children(child)
            try:
                key = (*at, json.loads(parts[0].text or b""))
            except ValueError:
                continue
            yield key, child
            yield from _json_value(parts[-1], key)
