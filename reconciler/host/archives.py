"""Unpacks verified archives, read-only and never outside their folder. Raises ValueError."""

from __future__ import annotations

import errno
import gzip
import os
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_GZIP, _ZIP, _ZSTD = b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd"
_MAX_BYTES, _MAX_ENTRIES = 4 << 30, 100_000
# Any other failure is the archive's doing, such as a file where a folder has to be.
_OF_THE_MACHINE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EIO, errno.EMFILE)


class _Refused(ValueError):
    pass


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    # Each format and each compression has errors of its own, and some quote the archive.
    except Exception as error:
        if isinstance(error, _Refused) or getattr(error, "errno", None) in _OF_THE_MACHINE:
            raise
        raise ValueError("its archive is damaged") from None


class _Folder:
    """What one archive is unpacked into."""

    def __init__(self, path: str) -> None:
        self._root = os.path.realpath(path)
        self._bytes = self._entries = 0

    def _inside(self, path: str) -> str:
        if not f"{path}/".startswith(f"{self._root}/"):
            raise _Refused("its archive has a path that leads outside it")
        return path

    def _place(self, name: str) -> str:
        return self._inside(os.path.normpath(os.path.join(self._root, name)))

    def admit(self, size: int) -> None:
        """Call it for each entry, with the size that the archive gives."""
        self._entries += 1
        if self._entries > _MAX_ENTRIES:
            raise _Refused("its archive has over 100,000 entries")
        self._check_room(size)

    def _check_room(self, size: int) -> None:
        if self._bytes + size > _MAX_BYTES:
            raise _Refused("it is over 4 GiB when unpacked")

    def write(self, name: str, content: Any, mode: int) -> None:
        with open(self._clear(name), "xb") as file:
            while chunk := content.read(1 << 20):
                self._check_room(len(chunk))
                self._bytes += file.write(chunk)
            os.fchmod(file.fileno(), 0o555 if mode & 0o111 else 0o444)

    def hard_link(self, name: str, target: str) -> None:
        # Not through the archive, which would be inflated from its start for each link.
        if (existing := self._place(target)) != self._place(name):
            os.link(existing, self._clear(name))

    def finish(self, links: dict[str, str]) -> None:
        """Links come last, and their folders first, so that nothing is written through one."""
        placed = {self._clear(name): target for name, target in links.items()}
        for path, target in placed.items():
            os.symlink(target, path)
        for path in placed:
            self._inside(os.path.realpath(path))

    def _clear(self, name: str) -> str:
        if (path := self._place(name)) == self._root:
            raise _Refused("its archive has a file with no name")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(path)
        return path


def unpack_package(path: str, folder: str) -> None:
    """As npm does: without the top folder, and without links."""
    target = _Folder(folder)
    with _reading(), tarfile.open(path) as archive:
        for member in archive:
            target.admit(member.size)
            if member.isfile() and (name := member.name.partition("/")[2]):
                target.write(name, archive.extractfile(member), member.mode)


def unpack_download(path: str, folder: str, command: str) -> None:
    """A tar or zip archive, or one program, which may be compressed."""
    target = _Folder(folder)
    with _reading():
        if _start_of(path) == _ZSTD:
            path = _without_zstd(path)
        if (start := _start_of(path)) == _ZIP:
            _unpack_zip(path, target)
        elif tarfile.is_tarfile(path):
            _unpack_tar(path, target)
        else:
            with gzip.open(path) if start.startswith(_GZIP) else open(path, "rb") as content:
                target.write(command, content, 0o755)


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(4)


def _without_zstd(path: str) -> str:
    failure = _Refused("it needs the `zstd` program, which is not on PATH or failed")
    try:
        zstd = subprocess.Popen(
            ["zstd", "-dcq", path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError:
        raise failure from None
    with zstd:
        folder, name = os.path.split(f"{path}.out")
        _Folder(folder).write(name, zstd.stdout, 0)
    if zstd.returncode:
        raise failure
    return f"{path}.out"


def _unpack_zip(path: str, target: _Folder) -> None:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            target.admit(info.file_size)
            if not info.is_dir():
                with archive.open(info) as content:
                    target.write(info.filename, content, info.external_attr >> 16)


def _unpack_tar(path: str, target: _Folder) -> None:
    links = {}
    with tarfile.open(path) as archive:
        for member in archive:
            target.admit(member.size)
            if member.isfile():
                target.write(member.name, archive.extractfile(member), member.mode)
            elif member.islnk():
                target.hard_link(member.name, member.linkname)
            elif member.issym():
                links[member.name] = member.linkname
    target.finish(links)
