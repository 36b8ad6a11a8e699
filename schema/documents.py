"""Reading and writing TOML, JSON and JSONC.

A parser's own message is never passed on, because it can quote the file.
"""

import json
import os
import re
import stat
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

lazy import pyjson5

from mj.schema.diagnostics import Fault, Place, Rule, fault, line_and_column
from mj.schema.values import ABSENT, Key, Location, Table, lookup, scalars_in, table_at
lazy from mj.schema.positions import position
lazy from mj.schema.toml_edits import edited

type Syntax = Literal["toml", "json", "jsonc"]

MAX_BYTES = 16 << 20
MAX_DEPTH = 100

# tomllib takes time and memory that grow with the square of a dotted key's length.
_TOO_MANY_DOTS = rf"""(?mx) (?:^|[{{,]) [ \t[]*+
    (?: (?:[\w-]++ | "(?:[^"\\\n]|\\.)*+" | '[^'\n]*+') [ \t]*+ \. [ \t]*+ ){{{MAX_DEPTH}}}"""


@dataclass(frozen=True)
class Source:
    """A parsed file, or one table of it, that can say where a key is written."""

    path: Path
    syntax: Syntax
    text: str
    value: Table
    prefix: Key = ()

    def within(self, *key: str) -> Source:
        return replace(self, value=table_at(self.value, *key), prefix=self.prefix + key)

    def place(self, *key: str | int) -> Place:
        return Place(self.path, *position(self.text, self.syntax, self.prefix + key))


def place_in(layers: Sequence[Source], key: Location) -> Place | None:
    """Where the winning layer sets `key`, or else its nearest parent."""
    for length in range(len(key), -1, -1):
        for source in reversed(layers):
            if source.value and lookup(source.value, *key[:length], default=ABSENT) is not ABSENT:
                return source.place(*key[:length])
    return layers[0].place() if layers else None


def unreadable(path: Path | str, error: OSError) -> Fault:
    return fault(
        Rule.UNREADABLE,
        f"{path} cannot be read: {error.strerror}",
        "Make it readable, or remove it.",
        Place(Path(path)),
    )


def read_bytes(path: Path) -> bytes | None:
    """A file that mj parses, or None if there is none."""
    try:
        info = os.stat(path)
        if not stat.S_ISREG(info.st_mode):
            raise OSError(0, "it is not a regular file")
        if (size := info.st_size) <= MAX_BYTES:
            # A file under /proc can have no size and no end.
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                raw = file.read(MAX_BYTES + 1) or b""
            if (size := len(raw)) <= MAX_BYTES:
                return raw
        cause = f"{path.name} is {size:,} bytes; the limit is 16 MiB"
        raise fault(Rule.LIMIT, cause, "Make the file smaller.", Place(path))
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise unreadable(path, error) from None


def read(path: Path, syntax: Syntax) -> Source | None:
    raw = read_bytes(path)
    return None if raw is None else parse(raw, syntax, path)


def decode(raw: bytes, path: Path) -> str:
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        place = Place(path, raw.count(b"\n", 0, error.start) + 1, 1)
        cause = f"{path.name} is not UTF-8 text"
        raise fault(Rule.SYNTAX, cause, "Save it with the UTF-8 encoding.", place) from None


def parse(raw: bytes, syntax: Syntax, path: Path) -> Source:
    text = decode(raw, path)
    try:
        value = _loads(text, syntax) if text.strip() else {}
        numbers = numbers_in(value)
    except RecursionError:
        cause = f"{path.name} nests deeper than the limit of {MAX_DEPTH} levels"
        raise fault(Rule.LIMIT, cause, "Flatten the value.", Place(path)) from None
    except ValueError as error:
        raise _syntax_fault(text, syntax, path, error) from None
    if not isinstance(value, dict):
        cause = f"{path.name} must hold one JSON object"
        raise fault(Rule.INVALID_VALUE, cause, "Put the content in `{ }`.", Place(path, 1, 1))
    source = Source(path, syntax, text, value)
    if wild := [number for number in numbers if not can_hold(syntax, number)]:
        key = next(key for key, found in scalars_in(value) if found is wild[0])
        cause = f"{path.name} has a number that {syntax.upper()} cannot hold"
        raise fault(Rule.INVALID_VALUE, cause, "Put it in quotes.", source.place(*key))
    return source


def can_hold(syntax: Syntax, number: float) -> bool:
    """Only TOML has `inf` and `nan`."""
    return abs(number) <= sys.float_info.max or (syntax == "toml" and isinstance(number, float))


def load_toml(text: str) -> Any:
    if text.count(".") >= MAX_DEPTH and re.search(_TOO_MANY_DOTS, text):
        raise RecursionError
    return tomllib.loads(text)


def _loads(text: str, syntax: Syntax) -> Any:
    if syntax == "toml":
        return load_toml(text)
    try:
        return json.loads(text)
    except ValueError:
        if syntax == "json":
            raise
    try:
        return pyjson5.decode(text, maxdepth=MAX_DEPTH)
    except pyjson5.Json5NestingTooDeep:
        raise RecursionError from None
    except pyjson5.Json5Exception as error:
        raise ValueError(error.message) from None


def numbers_in(value: Any) -> list[float]:
    """Raises RecursionError past MAX_DEPTH."""
    level, numbers = [[value]], []
    for _ in range(MAX_DEPTH + 1):
        children = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is not str
        ]
        numbers += [child for child in children if type(child) in (int, float)]
        if not (level := [child for child in children if type(child) in (dict, list)]):
            return numbers
    raise RecursionError


def _where_it_broke(text: str, error: ValueError) -> tuple[int, int]:
    """The line and column of a parser's error. A file that ends too soon is blamed at its end."""
    if isinstance(error, tomllib.TOMLDecodeError | json.JSONDecodeError):
        if error.pos < len(error.doc):
            return error.lineno, error.colno
    elif found := re.search(r"near (\d+)", str(error)):  # pyjson5's wording.
        return line_and_column(text[: max(int(found[1]) - 1, 0)])
    return line_and_column(text.rstrip())


def _syntax_fault(text: str, syntax: Syntax, path: Path, error: ValueError) -> Fault:
    line, column = _where_it_broke(text, error)
    lines = text.split("\n")
    written = lines[line - 1].strip()
    if re.search("[\u201c\u201d\u2018\u2019]", written):
        remedy = 'Replace the curly quotes with straight ones (").'
    elif re.search("[\u00a0\u200b\ufeff]", lines[line - 1]):
        remedy = "Remove the no-break or invisible space from this line."
    elif "\r" in written:
        remedy = "Its lines end in a bare CR. Save it with LF or CRLF line endings."
    elif written.startswith("```"):
        remedy = "Remove the Markdown fence that was pasted with it."
    elif written.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        remedy = "Resolve the merge conflict."
    elif str(error).startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        remedy = "This key or table is defined twice; remove one."
    elif "\\" in written:
        remedy = "Check the quotes on this line, and write a backslash in a string as \\\\."
    elif syntax == "json":
        remedy = (
            "Check the commas, quotes and brackets here. JSON has no comments or trailing commas."
        )
    else:
        remedy = "Check the quotes, commas and brackets here. Text values need quotes."
    cause = f"{path.name} is not valid {syntax.upper()}"
    return fault(Rule.SYNTAX, cause, remedy, Place(path, line, column))


def dump(value: Table, syntax: Syntax, like: Source | None = None) -> bytes:
    """`value` as a file. An unchanged `like` keeps its text, and a TOML one its comments."""
    # `==` alone takes `true` for `1`, and passes over the order of keys.
    if like and like.value == value and repr(like.value) == repr(value):
        return like.text.encode() if like.text.strip() or syntax == "toml" else b"{}\n"
    if syntax == "toml":
        text, old = (like.text, like.value) if like else ("", {})
        return edited(text, old, value, load_toml).encode()
    # A lone surrogate, which JavaScript writes freely, goes back out as the escape it came in as.
    text = json.dumps(value, indent=2, ensure_ascii=False, default=str) + "\n"
    return text.encode(errors="backslashreplace")
