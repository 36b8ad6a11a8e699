"""Fingerprints of files, and the index that spares reading a file that has not changed."""

from __future__ import annotations

import hashlib
import marshal
import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter

from . import safe

EXECUTABLE = "x"
# A file changed this recently may change again and keep its timestamps.
CLOCK_TICK_NS = 12_000_000
_COARSE_TICK_NS = 2_000_000_000

Stamp = tuple[int, int, int, int, int]


def hasher(key: bytes, data: bytes = b"") -> hashlib.blake2b:
    """Keyed, because the plain hash of a short secret can be guessed."""
    return hashlib.blake2b(data, key=key, digest_size=16)


def digest(key: bytes, data: bytes | str) -> str:
    raw = data if isinstance(data, bytes) else data.encode(errors="surrogatepass")
    return hasher(key, raw).hexdigest()


def with_mode(content_digest: str, mode: int) -> str:
    return content_digest + EXECUTABLE if mode & 0o100 else content_digest


def of_open_file(key: bytes, descriptor: int) -> str:
    content = hasher(key)
    while chunk := os.read(descriptor, 1 << 16):
        content.update(chunk)
    return with_mode(content.hexdigest(), os.fstat(descriptor).st_mode)


# ctime shows an edit that keeps the size and restores the mtime.
stamp: Callable[[os.stat_result], Stamp] = attrgetter(
    "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino", "st_mode"
)


def is_telling(seen: Stamp, since: int) -> bool:
    """Whether any change after the time `since` would give the file another stamp."""
    changed = seen[2]
    return changed + (CLOCK_TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS) < since


class Index:
    """A cache: it may be lost or cut short at any time.

    Under `path` is a file's fingerprint, and under `path/` a folder's names, joined by `/`.
    """

    def __init__(self, path: str, key: bytes) -> None:
        self.path = path
        self.key = key
        self.entries: dict[str, tuple[Stamp, str]] = {}
        self._opened = time.time_ns()
        self._reread = 0
        with suppress(OSError, ValueError, EOFError, TypeError), open(path, "rb") as file:
            check, body = file.read(4), file.read()
            if check == self._check(body):
                self.entries = marshal.loads(body)

    def fingerprint(self, name: str, info: os.stat_result, path: str, folder: int | None) -> str:
        """Of the file at `path`: a source, or else a name in the open `folder` of a staged home."""
        known = self.entries.get(name)
        if known and known[0] == stamp(info):
            return known[1]
        flags = os.O_RDONLY | os.O_NONBLOCK if folder is None else safe.READ
        with safe.closing(os.open(path, flags, dir_fd=folder)) as descriptor:
            found = of_open_file(self.key, descriptor)
        self._reread += max(info.st_size, 1 << 14)
        self.note(name, stamp(info), found)
        return found

    def note(self, name: str, seen: Stamp, fingerprint: str) -> None:
        if is_telling(seen, self._opened):
            self.entries[name] = seen, fingerprint

    def save_if_worthwhile(self, names: set[str] | dict[str, str]) -> None:
        if self._reread > 1 << 20:
            self.entries = {
                name: entry
                for name, entry in self.entries.items()
                if name in names or name.endswith("/")
            }
            self.save()

    def save(self) -> None:
        body = marshal.dumps(self.entries, 4)
        with suppress(OSError):
            os.mkdir(os.path.dirname(self.path), 0o700)
        with suppress(OSError), open(self.path, "wb") as file:
            file.write(self._check(body) + body)

    def _check(self, body: bytes) -> bytes:
        return zlib.crc32(body, zlib.crc32(self.key)).to_bytes(4, "big")
