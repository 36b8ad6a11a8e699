"""Writes to users' own files: adds lines without touching the rest, or replaces one whole."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from mj.reconciler.host import safe
from mj.schema import documents


def ignore(folder: Path, paths: Iterable[str]) -> bool:
    """Add these paths below `folder` to its .gitignore. False if all were there."""
    file = folder / ".gitignore"
    if file.is_symlink():
        return False  # git does not read one, and it may lead anywhere.
    present = os.fsdecode(documents.read_bytes(file) or b"").splitlines()
    patterns = [re.sub(r"([][*?\\#!])", r"\\\1", path) for path in paths]
    if missing := [line for line in patterns if line not in present and f"/{line}" not in present]:
        append(file, "".join(f"{line}\n" for line in missing))
    return bool(missing)


def continuation(present: bytes, text: str) -> bytes:
    """`text` as it must follow `present`: on a line of its own, with the same line endings."""
    added = os.fsencode(text if not present or present.endswith(b"\n") else f"\n{text}")
    return added.replace(b"\n", b"\r\n") if b"\r\n" in present else added


def append(file: Path, text: str) -> None:
    with open(file, "a+b") as opened:
        opened.seek(0)
        opened.write(continuation(opened.read(), text))


def rewrite(file: Path, content: bytes, *, mode: int | None = None) -> None:
    """Replace a file in one step, through a link if it is one. By default it keeps its mode."""
    folder, name = os.path.split(os.path.realpath(file))
    mode = mode or (file.stat().st_mode & 0o777 if file.exists() else 0o644)
    with safe.replacing(folder, name) as descriptor:
        os.fchmod(descriptor, mode)
        safe.write_all(descriptor, content)
