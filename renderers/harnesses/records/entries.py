"""What was said and done in a conversation, in the same form for every harness."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from mj.schema.masking import is_credential_name
from mj.schema.values import Table, strings_in

_MAX_PATH, _MAX_KEY = 4096, 100
_PATCH_HEADER = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)


class Edit(NamedTuple):
    # Absolute, or from the entry's folder.
    path: str
    # The lines that it added.
    lines: list[str]


class Entry(NamedTuple):
    role: Literal["user", "assistant", "tool_call", "tool_result"]
    # Epoch seconds.
    at: float | None
    text: str
    # Where the harness ran.
    folder: str
    # Joins a tool's call to its result. Edits count once an entry of their call has `succeeded`.
    call: str = ""
    edits: Iterable[Edit] = ()
    succeeded: bool = False


def path_in(value: Any) -> str:
    """Empty for what cannot be a path."""
    return value if isinstance(value, str) and len(value) <= _MAX_PATH else ""


def text_of(content: Any) -> str:
    """Of a string or a list of parts. Images and reasoning have none."""
    if isinstance(content, list):
        parts = (part.get("text") for part in content if part.get("type") != "reasoning")
        return "\n".join(text for text in parts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def call_text(tool: str, arguments: Any) -> str:
    """Not as JSON, whose escapes would hide words from a search and secrets from a mask."""
    lines = [tool]
    for key, text in strings_in(arguments):
        name = next((f"{part[-_MAX_KEY:]}:" for part in reversed(key) if isinstance(part, str)), "")
        # A mask knows a credential by its name, and a variable by the start of its line.
        gap = "\n" if "=" in text and not is_credential_name(name[:-1]) else " "
        lines.append(f"{name}{gap}{text}".lstrip())
    return "\n".join(lines)


def replacement(path: str, old: str, new: str) -> Edit:
    kept = set(old.splitlines())
    return Edit(path, [line for line in new.splitlines() if line not in kept])


def added_by(diff: str) -> list[str]:
    return [line[1:] for line in diff.splitlines() if line.startswith("+")]


def patch_edits(patch: str) -> Iterator[Edit]:
    """Of the `*** Begin Patch` format, which OpenAI's models write in any harness."""
    _, *parts = _PATCH_HEADER.split(patch)
    for path, diff in zip(parts[::2], parts[1::2], strict=True):
        yield Edit(path.strip(), added_by(diff))


def file_edits(arguments: Table, path: str, old: str, new: str) -> Iterator[Edit]:
    """Of a tool that writes a file's `content` or replaces text. The rest name its arguments."""
    written = arguments.get(new, arguments.get("content"))
    if path_in(arguments.get(path)) and isinstance(written, str):
        yield replacement(arguments[path], arguments.get(old) or "", written)
