"""Looks through what `mj gc` may delete on one machine, and deletes a home."""

from __future__ import annotations

import errno
import glob
import json
import os
import stat
from contextlib import suppress

from . import conversations, credentials, locks, publish, records, runtimes, safe


def inventory(
    home: str, aside: str, entries: list[str]
) -> tuple[int | None, int | None, dict[str, list[str]]]:
    """The sizes of the two folders, if they exist, and the files of each entry of the home."""
    try:
        sizes = [safe.size_of(path) if os.path.isdir(path) else None for path in (home, aside)]
    except RecursionError:
        raise OSError(errno.ELOOP, "its folders nest too deeply to be deleted", home) from None
    files = {
        entry: [entry] if _is_file(home, entry) else list(dict(records.files_in(home, entry)))
        for entry in entries
    }
    return sizes[0], sizes[1], files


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


def idle_runtimes(sites: str, own: list[str]) -> dict[str, tuple[str, int]]:
    """The name and size of each entry that nothing runs, in the cache that a host's sites share.

    Empty while a site other than the `own` ones has a home: what it pins is not known here.
    """
    for site in glob.glob(f"{glob.escape(sites)}/*"):
        if os.path.basename(site) not in own and glob.glob(f"{glob.escape(site)}/homes/*"):
            return {}
    return {
        entry: (str(runtimes.manifest(entry).get("name", "unfinished")), safe.size_of(entry))
        for entry in sorted(glob.glob(f"{glob.escape(sites)}/.runtimes/*"))
        if os.path.isdir(entry) and not locks.is_running(entry)
    }


def _is_file(home: str, entry: str) -> bool:
    return bool((info := safe.lstat(home, entry)) and stat.S_ISREG(info.st_mode))


def _files(home: str, entry: str) -> list[str]:
    """Raises OSError for a folder that cannot be looked through."""
    if _is_file(home, entry):
        return [entry]
    return [f"{entry}/{path}" for path in conversations.listing(home, entry)]
