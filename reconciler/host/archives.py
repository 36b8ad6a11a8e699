"""Unpacks verified archives, read-only and never outside their folder. Raises ValueError."""

from __future__ import annotations

import gzip
import os
import shutil
import subprocess
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_GZIP, _ZIP, _ZSTD = b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd"
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, KeyError)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise ValueError("its archive is damaged") from None


def unpack_package(path: str, folder: str) -> None:
    """As npm does: without the top folder, and without links."""
    with _reading(), tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (name := member.name.partition("/")[2]):
                _write(_below(folder, name), archive.extractfile(member), member.mode)


def unpack_download(path: str, folder: str, command: str) -> None:
    """A tar or zip archive, or one program, which may be compressed."""
    with open(path, "rb") as file:
        start = file.read(4)
    with _reading():
        if start == _ZSTD:
            unpack_download(_without_zstd(path), folder, command)
        elif start == _ZIP:
            with zipfile.ZipFile(path) as zipped:
                for info in (info for info in zipped.infolist() if not info.is_dir()):
                    mode = info.external_attr >> 16
                    _write(_below(folder, info.filename), zipped.open(info), mode)
        elif tarfile.is_tarfile(path):
            _unpack_tar(path, folder)
        else:
            with gzip.open(path) if start.startswith(_GZIP) else open(path, "rb") as content:
                _write(_below(folder, command), content, 0o755)


def _without_zstd(path: str) -> str:
    try:
        subprocess.run(["zstd", "-dq", path, "-o", f"{path}.out"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise ValueError("it needs the `zstd` program, which is not on PATH or failed") from None
    return f"{path}.out"


def _unpack_tar(path: str, folder: str) -> None:
    with tarfile.open(path) as archive:
        for member in archive:
            target = _below(folder, member.name)
            if member.isfile() or member.islnk():
                _write(target, archive.extractfile(member), member.mode)
            elif member.issym():
                _below(folder, os.path.join(os.path.dirname(target), member.linkname))
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.symlink(member.linkname, target)


def _below(folder: str, name: str) -> str:
    root, path = os.path.realpath(folder), os.path.realpath(os.path.join(folder, name))
    if os.path.commonpath([root, path]) != root:
        raise ValueError("its archive has a path that leads outside it")
    return path


def _write(path: str, content: Any, mode: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "xb") as file:
        shutil.copyfileobj(content, file, 1 << 20)
        os.fchmod(file.fileno(), 0o555 if mode & 0o111 else 0o444)
