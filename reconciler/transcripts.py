"""The records of conversations in a staged home: which there are, and what is new in each."""

import errno
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from mj.reconciler.host import records
from mj.reconciler.host.records import Stamp
from mj.renderers.harnesses.records.base import Records

_SAMPLE = 1 << 12


def find(home: str, layout: Records) -> dict[str, Stamp | None]:
    """By path in the home. None stands for what cannot be looked at."""
    found = {
        path: stamp
        for folder in layout.folders
        for path, stamp in records.files_in(home, folder)
        if stamp is None or layout.holds_conversation(path)
    }
    if layout.database:
        try:
            if stamp := records.database_stamp(home, layout.database):
                found[layout.database] = stamp
        except OSError:
            found[layout.database] = None
    return found


@dataclass
class Bookmark:
    """How far a file of lines has been read."""

    offset: int = 0
    line: int = 0
    # Of the file as it was then, to tell one that has grown from one that was rewritten.
    size: int = 0
    digest: str = ""

    def holds(self, file: BinaryIO) -> bool:
        """Whether the file has only grown since."""
        return os.fstat(file.fileno()).st_size > self.size and self.digest == self._sample(file)

    def _sample(self, file: BinaryIO) -> str:
        descriptor, length = file.fileno(), min(self.offset, _SAMPLE)
        ends = b"".join(os.pread(descriptor, length, at) for at in (0, self.offset - length))
        return hashlib.sha256(b"%d %b" % (os.fstat(descriptor).st_ino, ends)).hexdigest()[:16]

    def read_on(self, file: BinaryIO, path: str) -> Iterator[tuple[bytes, bool]]:
        """Each further line, and whether it has ended. The bookmark moves past those that have."""
        self.size, self.digest = os.fstat(file.fileno()).st_size, ""
        file.seek(self.offset)
        compressed = path.endswith(".zst")
        for line, length in _unpacked(file) if compressed else records.lines(file):
            self.offset += length
            self.line += length > 0
            yield line, length > 0
        # A compressed file has no place to go on from.
        if not compressed:
            self.digest = self._sample(file)


def _unpacked(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    try:
        from compression import zstd
    except ImportError:  # It is left out of a Python that was built without libzstd.
        raise OSError(errno.ENOTSUP, "this Python lacks compression.zstd") from None
    try:
        with zstd.open(file) as unpacked:
            yield from records.lines(unpacked)
    except zstd.ZstdError, EOFError:
        raise OSError(errno.EIO, "its compressed data is damaged") from None
