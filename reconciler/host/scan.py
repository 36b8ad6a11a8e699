"""Reads what is in staged homes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TypedDict

from . import safe
from .fingerprints import Index
from .locks import is_running

# In place of a fingerprint, for a file, link or folder that mj does not track.
FOREIGN = "?"
# By-products of using a skill: never drift, and never worth keeping.
LITTER = frozenset({"__pycache__", ".DS_Store", ".in_use"})


class Layout(TypedDict):
    files: set[str]
    # Every folder above those files, and each mirrored tree.
    folders: set[str]
    documents: list[str]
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
        _scan_folder(os.open(home, safe.FOLDER), "", layout, index, found["entries"])
        index.save_if_worthwhile(found["entries"])
        found["documents"] = read_files(home, layout["documents"])
    return found


def read_files(home: str, paths: list[str]) -> dict[str, bytes]:
    return {path: data for path in paths if (data := safe.read(home, path)) is not None}


def _scan_folder(
    folder: int, prefix: str, layout: Layout, index: Index, entries: dict[str, str]
) -> None:
    files, folders = layout["files"], layout["folders"]
    try:
        with os.scandir(folder) as listing:
            for entry in listing:
                name = entry.name
                path = prefix + name
                try:
                    if path in files and entry.is_file(follow_symlinks=False):
                        info = entry.stat(follow_symlinks=False)
                        entries[path] = index.fingerprint(path, info, name, folder)
                    elif path in folders and entry.is_dir(follow_symlinks=False):
                        inner = os.open(name, safe.FOLDER, dir_fd=folder)
                        _scan_folder(inner, path + "/", layout, index, entries)
                    elif name not in LITTER and path not in layout["untouched"]:
                        entries[path] = FOREIGN
                except PermissionError:
                    entries[path] = FOREIGN
                except OSError as error:
                    if error.errno not in safe.NOT_THERE:
                        raise
    finally:
        os.close(folder)
