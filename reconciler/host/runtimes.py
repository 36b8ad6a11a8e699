"""The cache of pinned programs on one machine.

An entry is a folder: `lease`, and `installed/` with `bin/`, `files/` and `manifest.json`.
"""

from __future__ import annotations

import base64
import glob
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import locks, safe


class Mismatch(Exception):
    """No file has the hash of the recipe's archive that this names."""


class Unusable(Exception):
    """The archives are the pinned ones, but give no program."""


def platform() -> dict[str, str]:
    """In npm's words."""
    machine, libc, avx2 = os.uname().machine, "", False
    if sys.platform.startswith("linux"):
        libc = "musl"
        with suppress(ValueError, OSError):
            libc = "glibc" if os.confstr("CS_GNU_LIBC_VERSION") else libc
        with suppress(OSError), open("/proc/cpuinfo", "rb") as file:
            avx2 = b" avx2" in file.read(4096)
    cpu = {"x86_64": "x64", "aarch64": "arm64"}.get(machine, machine)
    return {"os": sys.platform, "cpu": cpu, "libc": libc, "avx2": "avx2" if avx2 else ""}


def take_lease(entry: str) -> int:
    while True:
        # `remove` may take the folder away just after it is made.
        with suppress(FileNotFoundError):
            return locks.take_lease(entry)
        safe.make_private_folders(entry)


def manifest(entry: str) -> dict[str, Any]:
    return _object(safe.read(entry, "installed/manifest.json"))


def _object(raw: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(raw or b""), dict):
            return found
    return {}


def program(entry: str) -> str | None:
    """The entry's program, if it is installed and looks as it did then."""
    noted = manifest(entry)
    path = f"{entry}/installed/bin/{noted.get('command')}"
    return path if os.access(path, os.X_OK) and _stamp(path) == noted.get("stamp") else None


def _stamp(path: str) -> list[int]:
    # Whole seconds, which is what survives in an archive or an image.
    info = os.stat(path)
    return [info.st_size, int(info.st_mtime)]


def install(
    entry: str,
    name: str,
    recipe: dict[str, Any],
    fetch: Callable[[str], None],
    *,
    again: bool = False,
) -> str:
    """Returns the program. `fetch` puts the archives in a folder. The caller holds a lease."""
    work = f"{entry}/building"
    with locks.exclusive(f"{entry}/install.lock"):
        if not again and (found := program(entry)):
            return found
        try:
            safe.remove_tree(work)
            safe.make_private_folders(f"{work}/archives")
            fetch(f"{work}/archives")
            _build(f"{work}/new", name, recipe, _verified(f"{work}/archives", recipe["archives"]))
            with suppress(FileNotFoundError):
                os.rename(f"{entry}/installed", f"{work}/old")
            os.rename(f"{work}/new", f"{entry}/installed")
        finally:
            safe.remove_tree(work)
    return f"{entry}/installed/bin/{recipe['command']}"


@contextmanager
def inbox(folder: str) -> Iterator[None]:
    """For archives that another machine has fetched."""
    safe.make_private_folders(folder)
    try:
        yield
    finally:
        safe.remove_tree(folder)


def receive(path: str, piece: bytes) -> None:
    with open(path, "ab") as file:
        file.write(piece)


def install_from(folder: str, entry: str, name: str, recipe: dict[str, Any]) -> str:
    """Empty on success. Else the archive whose hash no file has, or what else is wrong."""
    try:
        install(entry, name, recipe, lambda archives: os.rename(folder, archives))
    except (Mismatch, Unusable) as failure:
        return str(failure)
    return ""


def _verified(folder: str, wanted: dict[str, str]) -> dict[str, str]:
    """Each archive's file, found by its hash before any is opened."""
    algorithms = {integrity.partition("-")[0] for integrity in wanted.values()}
    paths = [os.path.join(folder, name) for name in os.listdir(folder)]
    files = {_integrity(path, algorithm): path for path in paths for algorithm in algorithms}
    for place, integrity in wanted.items():
        if integrity not in files:
            raise Mismatch(place)
    return {place: files[integrity] for place, integrity in wanted.items()}


def _integrity(path: str, algorithm: str) -> str:
    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return f"{algorithm}-{base64.b64encode(digest.digest()).decode()}"


def _build(new: str, name: str, recipe: dict[str, Any], archives: dict[str, str]) -> None:
    from . import archives as unpacking

    root, command, node = f"{new}/files", recipe["command"], None
    named = [recipe["program"]] if recipe["program"] else []
    try:
        if package := recipe.get("package"):
            root += "/node_modules"
            for place, path in archives.items():
                unpacking.unpack_package(path, f"{root}/{place}")
            about = _object(safe.read(root, f"{package}/package.json"))
            own, engines = about.get("bin"), about.get("engines")
            own = own.get(command) if isinstance(own, dict) else own
            named.append(glob.escape(f"{package}/{own}"))
            node = engines.get("node") if isinstance(engines, dict) else None
        else:
            unpacking.unpack_download(archives["."], root, command)
        found = _first_file(root, named or [command, *_files_named(root, command)])
    except ValueError as error:
        raise Unusable(str(error)) from None
    if not found:
        raise Unusable(f"it holds no `{recipe['program'] or command}`")
    os.chmod(found, 0o555)
    with safe.closing(os.open(found, os.O_RDONLY)) as descriptor:
        os.fsync(descriptor)
    os.mkdir(f"{new}/bin")
    os.symlink(os.path.relpath(found, f"{new}/bin"), f"{new}/bin/{command}")
    noted = {"name": name, "command": command, "stamp": _stamp(found), "node": str(node)}
    safe.replace(new, "manifest.json", json.dumps(noted).encode())


def _files_named(root: str, name: str) -> list[str]:
    """As patterns. Unlike `**`, this follows no link, so a loop of them cannot hold it up."""
    folders = (folder for folder, _, names in os.walk(root) if name in names)
    return sorted(glob.escape(os.path.relpath(f"{folder}/{name}", root)) for folder in folders)


def _first_file(root: str, patterns: Iterable[str]) -> str | None:
    inside = os.path.realpath(root) + "/"
    for pattern in patterns:
        for path in sorted(glob.glob(f"{glob.escape(root)}/{pattern}", recursive=True)):
            if os.path.isfile(path) and os.path.realpath(path).startswith(inside):
                return path
    return None


def remove(entry: str) -> bool:
    """False if something runs it, or is installing it."""
    with safe.closing(locks.open_lock(f"{entry}/lease")) as lease:
        if not locks.try_lock(lease) or not os.fstat(lease).st_nlink:
            return False
        # The manifest first and the lease last, so that a kill leaves nothing that looks whole.
        safe.unlink(entry, "installed/manifest.json")
        for name in sorted(os.listdir(entry), key=lambda name: name == "lease"):
            safe.remove_tree(f"{entry}/{name}")
        with suppress(OSError):
            os.rmdir(entry)
    return True
