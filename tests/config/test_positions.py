"""The line and column of every key, in generated documents."""

import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mj.schema.positions import position

NAMES = st.text('ab1-_. "\\#=é😀', min_size=1, max_size=3)
SCALARS = st.integers(-9, 9) | st.booleans() | st.sampled_from(["a = 1", "[a]", "# é", '"a": 1'])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=10,
)
TABLES = st.dictionaries(NAMES, VALUES, max_size=4)
quick = settings(max_examples=80, derandomize=True, deadline=None, database=None)


class Writer:
    """Writes a document, and notes where it puts each key."""

    def __init__(self, newline):
        self.newline = newline
        self.text = ""
        self.places = {}

    def put(self, text, key=None):
        if key:
            lines = self.text.split("\n")
            self.places[key] = len(lines), len(lines[-1]) + 1
        self.text += text.replace("\n", self.newline)

    def inline(self, value, at, assign, gap):
        """`gap` follows each opening bracket and comma."""
        if not isinstance(value, dict | list):
            self.put(json.dumps(value, ensure_ascii=False))
            return
        is_table = isinstance(value, dict)
        inner_gap = " " if is_table and assign == " = " else gap
        self.put(("{" if is_table else "[") + inner_gap)
        for index, (part, child) in enumerate(value.items() if is_table else enumerate(value)):
            self.put("," + inner_gap if index else "")
            self.put(spelt(part, assign) + assign if is_table else "", (*at, part))
            self.inline(child, (*at, part), assign, gap)
        self.put("}" if is_table else "]")

    def toml(self, table, at=()):
        """Tables and arrays of tables get headers."""
        nested = {name: value for name, value in table.items() if tables_in(value)}
        for name in [name for name in table if name not in nested]:
            self.put(spelt(name, " = ") + " = ", (*at, name))
            self.inline(table[name], (*at, name), " = ", " # a = 1\n  ")
            self.put("\n")
        for name, value in nested.items():
            header = ".".join(spelt(part, " = ") for part in (*at, name) if isinstance(part, str))
            for index, child in enumerate(tables_in(value)):
                key, depth = ((*at, name), 1) if child is value else ((*at, name, index), 2)
                self.put("\n# [é]\n" + "[" * depth)
                self.put(header + "]" * depth + "\n", key)
                self.toml(child, key)


def spelt(name, assign):
    bare = assign == " = " and set(name) <= set("ab1-_")
    return name if bare else json.dumps(name, ensure_ascii=False)


def tables_in(value):
    values = value if isinstance(value, list) else [value]
    return values if all(isinstance(item, dict) for item in values) else []


@quick
@given(TABLES, st.sampled_from(["\n", "\r\n"]))
def test_each_toml_key_is_found(table, newline):
    writer = Writer(newline)
    writer.toml(table)
    assert tomllib.loads(writer.text) == table
    assert {key: position(writer.text, "toml", key) for key in writer.places} == writer.places


@quick
@given(TABLES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\n\t", ' // "a": é\n']))
def test_each_json_key_is_found(table, newline, gap):
    writer = Writer(newline)
    writer.inline(table, (), ": ", gap)
    assert {key: position(writer.text, "jsonc", key) for key in writer.places} == writer.places


@pytest.mark.parametrize(
    ("syntax", "text", "key", "place"),
    [
        ("toml", 'a = """\nb = 1\n"""\nb = 2', ("b",), (4, 1)),
        ("toml", "[a]\nx = 1\n b . 'c' = 2", ("a", "b", "c"), (3, 2)),
        ("toml", "\n[a]\nx = 1", ("a", "absent", "deeper"), (2, 2)),
        ("jsonc", '{"a": [1,],\n"b": 2,}', ("b",), (2, 1)),
        ("json", "", ("absent",), (1, 1)),
    ],
)
def test_key_is_found_or_else_its_nearest_parent(syntax, text, key, place):
    assert position(text, syntax, key) == place
