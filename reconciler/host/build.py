"""Builds a home's new files beside it. Nothing live is touched until they are published."""

from __future__ import annotations

import errno
import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, TypedDict

from . import safe
from .fingerprints import Stamp, hasher, is_telling, stamp
from .parallel import Result, in_shares

_CACHE_BYTES = 64 << 20
_CHUNK = 1 << 20
_WORTH_FORKING = 2000
_CHANGED = "it changed while it was being copied"


class Swap(TypedDict):
    """Replaces the file or folder at `path`, which is "" for a new home."""

    path: str
    # Path in the home -> (fingerprint, mode). With none, `path` is removed.
    files: dict[str, tuple[str, int]]
    # Those of them that do not change, and so can be linked across in place of a copy.
    kept: list[str]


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
        # A large one is hashed once, and then held to the stamp that it had.
        self._verified: dict[str, Stamp] = {}

    def pieces(self, fingerprint: str) -> Iterator[bytes]:
        content = self._known[fingerprint]
        if isinstance(content, bytes):
            yield content
            return
        first, count, now = b"", 0, time.time_ns()
        with safe.closing(os.open(content, os.O_RDONLY | os.O_NONBLOCK)) as source:
            seen = stamp(os.fstat(source))
            if self._verified.get(fingerprint) == seen:
                yield from iter(lambda: os.read(source, _CHUNK), b"")
                if stamp(os.fstat(source)) != seen:
                    raise OSError(errno.EAGAIN, _CHANGED, content)
                return
            for piece in _checked(source, fingerprint, self._key, content):
                yield piece
                first, count = first or piece, count + 1
        if is_telling(seen, now):
            self._verified[fingerprint] = seen
        if count <= 1 and len(first) <= self._room:
            self._room -= len(first)
            self._known[fingerprint] = first


def _checked(source: int, fingerprint: str, key: bytes, path: str) -> Iterator[bytes]:
    seen = hasher(key)
    while piece := os.read(source, _CHUNK):
        seen.update(piece)
        yield piece
    if not fingerprint.startswith(seen.hexdigest()):
        raise OSError(errno.EAGAIN, _CHANGED, path)


class Spool:
    """The same on a host that lacks the sources: what it was sent, or had in one of its homes."""

    def __init__(self, descriptor: int, key: bytes) -> None:
        self._descriptor, self._key = descriptor, key
        self._spans: dict[str, tuple[int, int]] = {}
        self._current, self._start, self._end = "", 0, 0

    def receive(self, fingerprint: str, piece: bytes | None) -> None:
        """None follows the last piece. Content that never gets it counts as missing."""
        if fingerprint != self._current:
            self._current, self._start = fingerprint, self._end
        if piece is None:
            self._spans[fingerprint] = self._start, self._end
        else:
            os.lseek(self._descriptor, self._end, os.SEEK_SET)
            safe.write_all(self._descriptor, piece)
            self._end += len(piece)

    def find(self, fingerprint: str, places: list[tuple[str, str]]) -> bool:
        for home, path in places:
            with suppress(OSError), safe.parent_of(home, path) as (folder, name):
                with safe.closing(os.open(name, safe.READ, dir_fd=folder)) as source:
                    if stat.S_ISREG(os.fstat(source).st_mode):
                        for piece in _checked(source, fingerprint, self._key, path):
                            self.receive(fingerprint, piece)
                        self.receive(fingerprint, None)
                        return True
            self._current = ""
        return False

    def pieces(self, fingerprint: str) -> Iterator[bytes]:
        if fingerprint not in self._spans:
            raise OSError(errno.EAGAIN, "a source changed while it was being copied")
        start, end = self._spans[fingerprint]
        for offset in range(start, end, _CHUNK):
            yield os.pread(self._descriptor, min(_CHUNK, end - offset), offset)


@contextmanager
def spooling(folder: str, key: bytes) -> Iterator[Spool]:
    """In a file that has no name, and so is gone when its process is."""
    import tempfile

    with tempfile.TemporaryFile(dir=folder) as file:
        yield Spool(file.fileno(), key)


def built_path(work: str, number: int) -> str:
    return f"{work}/build/{number}"


def size(job: Job) -> int:
    return sum(len(swap["files"]) for swap in job["swaps"])


def build_all(
    jobs: list[Job],
    contents: Contents | Spool,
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
                results.append(safe.failure(error))
            if on_progress and os.getpid() == process:
                on_progress(len(results), len(share))
        return results

    return share_out(build_some, jobs)


def share_out(work: Callable[[list[Job]], list[Result]], jobs: list[Job]) -> list[Result]:
    return in_shares(work, jobs) if sum(map(size, jobs)) > _WORTH_FORKING else work(jobs)


def build(
    job: Job, contents: Contents | Spool, *, flush_each: bool
) -> dict[str, tuple[Stamp, str]]:
    """Returns what the home's index should learn once the files are published."""
    folder = f"{job['work']}/build"
    safe.make_private_folders(job["work"])
    # Fails if an earlier apply's folder is still there: it may hold displaced content.
    os.mkdir(folder, 0o700)
    try:
        built: dict[str, tuple[Stamp, str]] = {}
        for number, swap in enumerate(job["swaps"]):
            tree = _Tree(built_path(job["work"], number), swap["path"])
            built |= _build_swap(swap, job["home"], tree, contents, flush_each)
        _write_journal(job, folder, flush_each)
    except BaseException:
        safe.remove_tree(folder)
        raise
    return built


class _Tree:
    """What is built at `root`, to take the place of the home's `path`."""

    def __init__(self, root: str, path: str) -> None:
        self.root, self._path = root, path
        # The names in each folder that has been made.
        self.folders: dict[str, dict[str, None]] = {}

    def place(self, path: str) -> str:
        """Where a path of the home is built. The folders on the way are made."""
        target = self.root + path[len(self._path) :] if self._path else f"{self.root}/{path}"
        if target != self.root:
            self._make_room(target)
        return target

    def _make_room(self, target: str) -> None:
        folder, _, name = target.rpartition("/")
        if folder not in self.folders:
            if folder != self.root:
                self._make_room(folder)
            os.mkdir(folder, 0o700)
            self.folders[folder] = {}
        self.folders[folder][name] = None

    def listings(self) -> Iterator[tuple[str, tuple[Stamp, str]]]:
        for folder, names in self.folders.items():
            path = (self._path + folder[len(self.root) :]).lstrip("/")
            yield f"{path}/", (stamp(os.lstat(folder)), "/".join(names))


def _build_swap(
    swap: Swap, home: str, tree: _Tree, contents: Contents | Spool, flush: bool
) -> dict[str, tuple[Stamp, str]]:
    if not swap["path"] and not swap["files"]:
        os.mkdir(tree.root, 0o700)
    linked, built = set(_link_across(swap["kept"], home, tree)), {}
    for path, (fingerprint, mode) in swap["files"].items():
        if path in linked:
            continue
        descriptor = os.open(tree.place(path), safe.CREATE, mode)
        try:
            for piece in contents.pieces(fingerprint):
                safe.write_all(descriptor, piece)
            if flush:
                os.fsync(descriptor)
            built[path] = stamp(os.fstat(descriptor)), fingerprint
        finally:
            os.close(descriptor)
    for folder in tree.folders if flush else ():
        with safe.closing(os.open(folder, safe.FOLDER)) as descriptor:
            os.fsync(descriptor)
    built.update(tree.listings())
    return built


def _link_across(paths: list[str], home: str, tree: _Tree) -> Iterator[str]:
    """Yields those that could be. The index does not learn of them: a session may be writing."""
    for folder, inside in groupby(paths, lambda path: path[: path.rfind("/") + 1]):
        with suppress(OSError), safe.parent_of(home, folder) as (live, _):
            for path in inside:
                name = path[len(folder) :]
                os.link(name, tree.place(path), src_dir_fd=live, follow_symlinks=False)
                yield path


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
