"""Bounds what a tool returns, and says how to go on."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from mj.schema.values import Table

# Characters. A harness cuts a longer reply short by itself, and with it the way to go on.
PAGE = 8000
EXCERPT = 300

Limit = Annotated[int, Field(ge=1, le=100)]
Offset = Annotated[int, Field(ge=0, le=10**9, description="From `next` of the page before.")]
Position = Annotated[int, Field(ge=1, le=10**9)]


def size(item: object) -> int:
    return len(json.dumps(item, ensure_ascii=False))


def page(name: str, items: Iterable[Table], offset: int, limit: int) -> Table:
    """`items` start at `offset`. `next` holds the arguments that fetch the following page."""
    taken: list[Table] = []
    room = PAGE
    for item in items:
        room -= size(item)
        if len(taken) == limit or (taken and room < 0):
            return {name: taken, "next": {"offset": offset + len(taken)}}
        taken.append(item)
    return {name: taken, "next": None}


def fitting(text: str, room: int) -> str:
    """As much of its start as takes `room` in JSON."""
    text = text[:room]
    while text and (taken := size(text) - 2) > room:
        text = text[: len(text) * room // taken]
    return text


def excerpt(text: str, start: int = 0, length: int = EXCERPT) -> str:
    shown = fitting(text[start:], length)
    return "…" * (start > 0) + shown + "…" * (start + len(shown) < len(text))


def when(at: float | None) -> str | None:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if at else None
