"""Where a harness keeps its records, and what they say. Nothing here reads a file."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic_core import from_json

from mj.renderers.harnesses.records.entries import Entry
from mj.schema.documents import Syntax
from mj.schema.values import Table

# Far beyond any real count, and low enough that sums fit SQLite's integers.
_MAX_TOKENS = 10**11
_LAST_SECOND = 2**33
_MAX_NAME = 200


class Tokens(NamedTuple):
    # Leaves out both cache counts.
    input: int
    cache_read: int
    cache_write: int
    # Includes reasoning.
    output: int
    # The part of `cache_write` that is kept for an hour, which costs more.
    cache_write_1h: int = 0


class Request(NamedTuple):
    # The same in every copy of the record.
    key: int
    # Epoch seconds.
    at: float | None
    model: str
    # A URL or a name.
    provider: str
    tokens: Tokens
    # Of two copies, the one with the higher rank counts, and then the one with more output.
    rank: int = 0
    partial: bool = False
    # The conversation whose `Tally` includes it.
    conversation: int | None = None
    # A `Mark` and a time. If the mark had been made by then, this only replays it.
    echoes: tuple[int, float | None] | None = None


class Mark(NamedTuple):
    """A point in a conversation, which a fork may replay as if it were its own."""

    key: int
    at: float | None


class Tally(NamedTuple):
    """The harness's running total for a model. It includes calls that have no record."""

    conversation: int
    # Shared by conversations whose totals continue one another's.
    family: int
    at: float | None
    model: str
    provider: str
    tokens: Tokens


type Finding = Request | Mark | Tally


class Setup(NamedTuple):
    """What a session's settings and its profile's environment hold now."""

    settings: Table
    variables: Mapping[str, object]


class Records:
    # Folders of the home, and the endings of the files of JSON lines at any depth in them.
    folders: tuple[str, ...] = ()
    endings: tuple[str, ...] = (".jsonl",)
    # Or else a SQLite database.
    database: str | None = None

    # A line in which this finds nothing says nothing about tokens, and is not parsed.
    usage_words: re.Pattern[bytes]
    settings_file: tuple[str, Syntax] | None = None

    # Likewise for the lines that hold entries.
    entry_words: re.Pattern[bytes]
    # For a database: SQL for each conversation's `name`, the time it was `updated` and its `size`,
    # and for the rows of the one called :name.
    conversations_query = entries_query = ""

    def holds_conversation(self, path: str) -> bool:
        return path.endswith(self.endings)

    def usage_queries(self, memory: Table) -> list[tuple[str, Table]]:
        """For a database: SQL, with its parameters, for the rows that may be new."""
        return []

    def usage(self, record: Table, memory: Table, setup: Setup) -> Iterator[Finding]:
        """What one line or row says. Raises one of MALFORMED if it makes no sense.

        `memory` starts empty for each file and is stored between runs, so it holds no text of
        the conversation.
        """
        raise NotImplementedError

    def conversation_name(self, path: str) -> str:
        """The harness's own id, which stays when the file is archived or compressed."""
        return path.rpartition("/")[2].partition(".jsonl")[0]

    def entries(self, record: Table, memory: Table) -> Iterator[Entry]:
        """Like `usage`, for what was said and done. What the harness injects is left out."""
        raise NotImplementedError


MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def parse(line: bytes) -> Table:
    try:
        record: Table = from_json(line, cache_strings="keys")
    except ValueError:  # It is the faster, but takes no byte-order mark or broken character.
        record = json.loads(line.decode("utf-8-sig", errors="replace"))
    return record


def key_of(*parts: object) -> int:
    digest = hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def counts(table: Table, *names: str) -> list[int]:
    found = []
    for name in names:
        count = table.get(name) or 0
        if type(count) is not int or not 0 <= count < _MAX_TOKENS:
            raise ValueError("not a count of tokens")
        found.append(count)
    return found


def lacks(table: Table, *names: str) -> bool:
    return None in map(table.get, names)


def label(value: Any) -> str:
    if not isinstance(value, str):
        return ""
    text = value[:_MAX_NAME]
    return text if text.isascii() else text.encode(errors="replace").decode()


def moment(value: Any) -> float | None:
    """Epoch seconds from ISO 8601 text or from epoch milliseconds."""
    try:
        if isinstance(value, str):
            parsed = datetime.fromisoformat(value)
            value = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp() * 1000
        return value / 1000 if 0 < value / 1000 < _LAST_SECOND else None
    except MALFORMED:
        return None
