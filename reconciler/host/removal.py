"""Looks through a home that is to be deleted, and deletes it."""

from __future__ import annotations

import json
import os
import stat
from contextlib import suppress

from . import conversations, credentials, locks, publish, safe


def inventory(
    home: str, aside: str, entries: list[str]
) -> tuple[int | None, int | None, dict[str, list[str]]]:
    """The sizes of the two folders, if they exist, and the files of each entry of the home."""
    sizes = [safe.size_of(path) if os.path.isdir(path) else None for path in (home, aside)]
    return sizes[0], sizes[1], {entry: _files(home, entry) for entry in entries}


def logins(home: str, entries: list[str], database: str | None) -> list[tuple[str, str, bytes]]:
    """(entry, path, content) of each file in `entries`, and of the rows of a database of logins."""
    found = [
        (entry, path, safe.read(home, path) or b"")
        for entry in entries
        for path in _files(home, entry)
    ]
    if database and (rows := credentials.rows(home, database)):
        found.append((database, database, json.dumps(list(rows.values()), indent=2).encode()))
    return found


def delete(
    home: str,
    work: str,
    aside: str,
    key: bytes,
    places: tuple[list[str], str | None],
    saved: list[tuple[str, str, bytes]],
) -> bool:
    """False if it is running, or if its `logins` in `places` are no longer the `saved` ones."""
    with safe.closing(locks.open_lock(f"{work}/lease")) as lease:
        if not locks.try_lock(lease):
            return False
        publish.settle(home, work, key)
        if sorted(logins(home, *places)) != sorted(saved):
            return False
        # Renamed first, so that a kill leaves a whole home or none.
        safe.remove_tree(f"{work}/deleted")
        with suppress(FileNotFoundError):
            os.rename(home, f"{work}/deleted")
        for path in (f"{work}/deleted", aside, work):
            safe.remove_tree(path)
    with suppress(OSError):
        os.rmdir(os.path.dirname(home))
    return True


def _files(home: str, entry: str) -> list[str]:
    if (info := safe.lstat(home, entry)) and stat.S_ISREG(info.st_mode):
        return [entry]
    parent = os.path.dirname(entry)
    return [os.path.join(parent, path) for path in conversations.files_in(home, entry)]
