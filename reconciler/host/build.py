"""Builds a home's new files beside it. Nothing live is touched until they are published."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Callable
from typing import Any, TypedDict

from . import safe
from .fingerprints import Stamp, hasher, stamp, with_mode
from .parallel import in_shares

_CACHE_BYTES = 64 << 20
_CHUNK = 1 << 20
_WORTH_FORKING = 2000


class Swap(TypedDict):
    """Replaces the file or folder at `path`, which is "" for a new home."""

    path: str
    # Path in the home -> (fingerprint, mode). With none, `path` is removed.
    files: dict[str, tuple[str, int]]


class Job(TypedDict):
    home: str
    work: str
    # Where displaced content goes.
    aside: str
    swaps: list[Swap]
    # Path -> fingerprints that are safe to discard. Anything else that is replaced is set aside.
    ours: dict[str, list[str]]
    # Settings files that must still have these fingerprints ("" for absent) when they are replaced.
    expected: dict[str, str]
    # The harness's locks on those files, as (path, seconds until stale).
    locks: list[tuple[str, float | None]]
    # Folders that the harness owns, which move across a swap.
    untouched: list[str]


class Contents:
    """The bytes behind each fingerprint. A small source is read once, however many homes get it."""

    def __init__(self, key: bytes, known: dict[str, bytes | str]) -> None:
        self._key = key
        self._known = known
        self._room = _CACHE_BYTES

    def write(self, fingerprint: str, mode: int, descriptor: int) -> None:
        content = self._known[fingerprint]
        if isinstance(content, bytes):
            safe.write_all(descriptor, content)
            return
        seen, first = hasher(self._key), b""
        with safe.closing(os.open(content, os.O_RDONLY | os.O_NONBLOCK)) as source:
            while chunk := os.read(source, _CHUNK):
                seen.update(chunk)
                safe.write_all(descriptor, chunk)
                first = first or chunk
            whole = os.lseek(source, 0, os.SEEK_CUR) == len(first)
        if with_mode(seen.hexdigest(), mode) != fingerprint:
            raise OSError(errno.EAGAIN, "it changed while it was being copied", content)
        if whole and len(first) <= self._room:
            self._room -= len(first)
            self._known[fingerprint] = first


def built_path(work: str, number: int) -> str:
    return f"{work}/build/{number}"


def size(job: Job) -> int:
    return sum(len(swap["files"]) for swap in job["swaps"])


def build_all(
    jobs: list[Job],
    contents: Contents,
    on_progress: Callable[[int, int], None] | None,
    *,
    flush_each: bool,
) -> list[dict[str, tuple[Stamp, str]] | tuple[Any, ...]]:
    """For each job, what `build` returns, or the arguments of the OSError that stopped it."""
    process = os.getpid()

    def build_some(share: list[Job]) -> list[Any]:
        results: list[Any] = []
        for job in share:
            try:
                results.append(build(job, contents, flush_each=flush_each))
            except OSError as error:
                results.append((error.errno, error.strerror, error.filename))
            if on_progress and os.getpid() == process:
                on_progress(len(results), len(share))
        return results

    return (
        in_shares(build_some, jobs) if sum(map(size, jobs)) > _WORTH_FORKING else build_some(jobs)
    )


def build(job: Job, contents: Contents, *, flush_each: bool) -> dict[str, tuple[Stamp, str]]:
    """Returns what the home's index should learn once the files are published."""
    folder = f"{job['work']}/build"
    safe.make_private_folders(job["work"])
    # Fails if an earlier apply's folder is still there: it may hold displaced content.
    os.mkdir(folder, 0o700)
    try:
        built: dict[str, tuple[Stamp, str]] = {}
        for number, swap in enumerate(job["swaps"]):
            _build_swap(swap, built_path(job["work"], number), contents, built, flush_each)
        _write_journal(job, folder, flush_each)
    except BaseException:
        safe.remove_tree(folder)
        raise
    return built


def _build_swap(
    swap: Swap, root: str, contents: Contents, built: dict[str, tuple[Stamp, str]], flush: bool
) -> None:
    made: dict[str, list[str]] = {}

    def make_room(target: str) -> None:
        folder, _, name = target.rpartition("/")
        if folder not in made:
            if folder != root:
                make_room(folder)
            os.mkdir(folder, 0o700)
            made[folder] = []
        made[folder].append(name)

    if not swap["path"] and not swap["files"]:
        os.mkdir(root, 0o700)
    for path, (fingerprint, mode) in swap["files"].items():
        target = root + path[len(swap["path"]) :] if swap["path"] else f"{root}/{path}"
        if target != root:
            make_room(target)
        descriptor = os.open(target, safe.CREATE, mode)
        try:
            contents.write(fingerprint, mode, descriptor)
            if flush:
                os.fsync(descriptor)
            built[path] = stamp(os.fstat(descriptor)), fingerprint
        finally:
            os.close(descriptor)
    for folder, names in made.items():
        path = (swap["path"] + folder[len(root) :]).lstrip("/")
        built[f"{path}/"] = stamp(os.lstat(folder)), "/".join(names)
    for folder in made if flush else ():
        with safe.closing(os.open(folder, safe.FOLDER)) as descriptor:
            os.fsync(descriptor)


def _write_journal(job: Job, folder: str, flush: bool) -> None:
    """After a swap the build folder holds the old content. The inode tells which it is."""
    swaps = [
        [swap["path"], os.lstat(built_path(job["work"], number)).st_ino if swap["files"] else None]
        for number, swap in enumerate(job["swaps"])
        if swap["path"]
    ]
    if swaps:
        journal = {**job, "swaps": swaps}
        safe.replace(folder, "journal", json.dumps(journal).encode(), durable=flush)
