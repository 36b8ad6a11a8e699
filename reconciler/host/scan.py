"""Reads what is in staged homes."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import TypedDict

from . import safe
from .fingerprints import Index, Stamp, stamp
from .locks import is_running
from .parallel import in_shares

# In place of a fingerprint, for a file, link or folder that mj does not track.
FOREIGN = "?"
# By-products of using a skill: never drift, and never worth keeping.
LITTER = frozenset({"__pycache__", ".DS_Store", ".in_use"})
_WORTH_FORKING = 5000


class Layout(TypedDict):
    files: set[str]
    # Every folder above those files, and each mirrored tree.
    folders: set[str]
    untouched: set[str]


class Found(TypedDict):
    exists: bool
    running: bool
    # Whether a killed apply left work behind.
    interrupted: bool
    entries: dict[str, str]
    documents: dict[str, bytes]


def folders_above(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def scan_all(homes: list[tuple[str, str, Layout]], key: bytes) -> list[Found | str]:
    """For each (home, work folder, layout), what is there, or why it cannot be read."""

    def scan_some(share: list[tuple[str, str, Layout]]) -> list[Found | str]:
        results: list[Found | str] = []
        previous: dict[str, str] = {}
        for home, work, layout in share:
            try:
                results.append(found := scan(home, work, layout, key))
            except OSError as error:
                results.append(str(error.strerror))
                continue
            # Most homes are alike, and so share one list in memory.
            if found["entries"] == previous:
                found["entries"] = previous
            previous = found["entries"]
        return results

    is_large = sum(len(layout["files"]) for _, _, layout in homes) > _WORTH_FORKING
    return in_shares(scan_some, homes) if is_large else scan_some(homes)


def scan(home: str, work: str, layout: Layout, key: bytes) -> Found:
    found: Found = {
        "exists": os.path.lexists(home),
        "running": is_running(work),
        "interrupted": os.path.lexists(f"{work}/build"),
        "entries": {},
        "documents": {},
    }
    if found["exists"]:
        index = Index(f"{work}/index", key)
        with safe.closing(os.open(home, safe.FOLDER)) as opened:
            scanner = _Scanner(opened, layout, index)
            scanner.visit("", os.listdir(opened))
        found["entries"] = scanner.entries
        index.save_if_worthwhile(found["entries"])
    return found


def read_documents(home: str, paths: list[str]) -> dict[str, bytes]:
    """Apart from the scan, because a settings file can be too large to hold for every home."""
    return {path: raw for path in paths if (raw := safe.read(home, path)) is not None}


def presence(home: str, work: str) -> tuple[bool, bool]:
    """Whether the home exists, and whether its session is running."""
    return os.path.isdir(home), is_running(work)


def stamps(paths: list[str]) -> list[Stamp | None]:
    found: dict[str, Stamp] = {}
    for path in paths:
        with suppress(OSError):
            found[path] = stamp(os.lstat(path))
    return [found.get(path) for path in paths]


class _Scanner:
    """Looks at each tracked path. Only what has changed is opened, and never through a link."""

    def __init__(self, home: int, layout: Layout, index: Index) -> None:
        self.entries: dict[str, str] = {}
        self._home, self._layout, self._index = home, layout, index
        # The folders on the way to the current one, as far as they had to be opened.
        self._opened = {"": home}

    def visit(self, prefix: str, names: list[str]) -> None:
        files, folders, known = self._layout["files"], self._layout["folders"], self._index.entries
        for name in names:
            path = prefix + name
            if path not in files and path not in folders:
                if name not in LITTER and path not in self._layout["untouched"]:
                    self.entries[path] = FOREIGN
                continue
            try:
                info = os.lstat(path, dir_fd=self._home)
                entry = known.get(path)
                if entry and entry[0] == stamp(info) and path in files:
                    self.entries[path] = entry[1]
                elif path in folders and stat.S_ISDIR(info.st_mode):
                    self._enter(f"{path}/", info)
                elif path in files and stat.S_ISREG(info.st_mode):
                    self.entries[path] = self._index.fingerprint(
                        path, info, name, self._open(prefix)
                    )
                else:
                    self.entries[path] = FOREIGN
            except PermissionError:
                self.entries[path] = FOREIGN
            except OSError as error:
                if error.errno not in safe.NOT_THERE:
                    raise

    def _enter(self, prefix: str, info: os.stat_result) -> None:
        try:
            entry = self._index.entries.get(prefix)
            if entry and entry[0] == stamp(info):
                names = entry[1].split("/") if entry[1] else []
            else:
                names = os.listdir(self._open(prefix))
                self._index.note(prefix, stamp(info), "/".join(names))
            self.visit(prefix, names)
        finally:
            if prefix in self._opened:
                os.close(self._opened.pop(prefix))

    def _open(self, prefix: str) -> int:
        if prefix not in self._opened:
            above, slash, name = prefix[:-1].rpartition("/")
            self._opened[prefix] = os.open(name, safe.FOLDER, dir_fd=self._open(above + slash))
        return self._opened[prefix]
