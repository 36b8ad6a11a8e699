"""A session's AWS credentials: files in its home, and mj's note of them in its work folder."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import TypedDict

from . import locks, safe

FOLDER = ".mj-aws"
_NOTE = "aws.json"


class Note(TypedDict):
    kind: str
    grant: str
    due: float
    expires: float


def held(home: str, work: str, names: list[str]) -> tuple[bool, Note | None]:
    """Whether the session is running, and the note if the files that it is about are there."""
    is_whole = all(safe.read(home, f"{FOLDER}/{name}", 1) for name in names)
    return locks.is_running(work), _note(work) if is_whole else None


def put(home: str, work: str, files: dict[str, bytes], note: Note) -> None:
    with locks.exclusive(f"{work}/aws.lock"):
        # With no note, whatever a killed write leaves is withdrawn or written again.
        safe.unlink(work, _NOTE)
        with suppress(IsADirectoryError, PermissionError):
            safe.unlink(home, FOLDER)  # A link or a file in the folder's place.
        for name, content in files.items():
            safe.replace(home, f"{FOLDER}/{name}", content, durable=False)
        safe.replace(work, _NOTE, json.dumps(note).encode(), durable=False)


def withdraw(home: str, work: str, kinds: list[str]) -> None:
    """Only a running session keeps any, and only of `kinds`."""
    if safe.lstat(home, FOLDER) is None:
        return
    with locks.exclusive(f"{work}/aws.lock"):
        if (note := _note(work)) and note["kind"] in kinds and locks.is_running(work):
            return
        safe.unlink(work, _NOTE)
        safe.remove_tree(f"{home}/{FOLDER}")


def _note(work: str) -> Note | None:
    with suppress(ValueError, LookupError, TypeError):
        found = json.loads(safe.read(work, _NOTE) or b"")
        kind, grant = str(found["kind"]), str(found["grant"])
        return Note(
            kind=kind, grant=grant, due=float(found["due"]), expires=float(found["expires"])
        )
    return None
