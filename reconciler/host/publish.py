"""Swaps built files into a live home, and clears up after that or after a kill."""

from __future__ import annotations

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from . import safe, syscalls
from .build import Job, built_path
from .fingerprints import Index, Stamp, of_open_file
from .locks import harness_lock
from .scan import LITTER, folders_above

# The name that replaced content takes where it cannot be exchanged in one step.
_OLD = ".old"
_LOCK_SECONDS = 15


def publish(job: Job, built: dict[str, tuple[Stamp, str]], key: bytes) -> bool:
    """False, with the home unchanged, if the harness has rewritten a settings file meanwhile."""
    home, work, swaps = job["home"], job["work"], job["swaps"]
    index = Index(f"{work}/index", key)
    if swaps and not swaps[0]["path"]:
        safe.make_private_folders(os.path.dirname(home))
        os.rename(built_path(work, 0), home)
    else:
        with ExitStack() as held:
            for path, stale_after in job["locks"]:
                held.enter_context(harness_lock(home, path, stale_after, _LOCK_SECONDS))
            if any(_fingerprint(home, path, key) != was for path, was in job["expected"].items()):
                return False
            build = held.enter_context(safe.closing(os.open(f"{work}/build", safe.FOLDER)))
            for number, swap in enumerate(swaps):
                if swap["files"]:
                    _swap_in(build, str(number), home, swap["path"])
                else:
                    _take_out(build, str(number), home, swap["path"])
    for path, (seen, fingerprint) in built.items():
        index.note(path, seen, fingerprint)
    index.save()
    return True


def flush_renames(job: Job) -> None:
    for swap in job["swaps"]:
        root, path = (job["home"], swap["path"]) if swap["path"] else os.path.split(job["home"])
        with safe.if_there(), safe.parent_of(root, path) as (folder, _):
            os.fsync(folder)


def _fingerprint(root: str, path: str, key: bytes) -> str:
    """Of a regular file that can be read, or else ""."""
    with safe.if_there(), suppress(PermissionError), safe.parent_of(root, path) as (folder, name):
        with safe.closing(os.open(name, safe.READ, dir_fd=folder)) as descriptor:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                return of_open_file(key, descriptor)
    return ""


def _swap_in(build: int, slot: str, home: str, path: str) -> None:
    with safe.parent_of(home, path, create=True) as (folder, name):
        with suppress(FileNotFoundError):
            _make_movable(folder, name)
            if syscalls.exchange(build, slot, folder, name):
                return
            if not _keep_by_link(build, slot, folder, name):
                os.rename(name, slot + _OLD, src_dir_fd=folder, dst_dir_fd=build)
        os.rename(slot, name, src_dir_fd=build, dst_dir_fd=folder)


def _keep_by_link(build: int, slot: str, folder: int, name: str) -> bool:
    """A second name keeps an old file, so that one rename can replace it."""
    kinds = (os.lstat(slot, dir_fd=build), os.lstat(name, dir_fd=folder))
    if not all(stat.S_ISREG(info.st_mode) for info in kinds):
        return False
    try:
        os.link(name, slot + _OLD, src_dir_fd=folder, dst_dir_fd=build, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.EPERM, *syscalls.UNSUPPORTED):
            return False
        raise
    return True


def _make_movable(folder: int, name: str) -> None:
    """A folder cannot be given another parent unless it is writable itself."""
    mode = os.lstat(name, dir_fd=folder).st_mode
    if stat.S_ISDIR(mode) and not mode & stat.S_IWUSR:
        with safe.closing(os.open(name, safe.FOLDER, dir_fd=folder)) as descriptor:
            os.fchmod(descriptor, mode | stat.S_IWUSR)


def _take_out(build: int, slot: str, home: str, path: str) -> None:
    with safe.if_there(), safe.parent_of(home, path) as (folder, name):
        _make_movable(folder, name)
        os.rename(name, slot + _OLD, src_dir_fd=folder, dst_dir_fd=build)


def settle(
    home: str,
    work: str,
    key: bytes,
    displaced: list[tuple[str, str]] | None = None,
    *,
    after_kill: bool = False,
) -> list[tuple[str, str]]:
    """Empty the build folder, in whatever state it was left.

    Returns the content that was set aside, as (path in the home, where it is now). A caller that
    passes that list as `displaced` has it even if a later step fails.
    """
    build, displaced = f"{work}/build", [] if displaced is None else displaced
    try:
        journal = json.loads(safe.read(build, "journal") or b"")
    except ValueError:
        # Nothing is swapped before the journal is whole.
        journal = {"swaps": [], "ours": {}, "locks": []}
    for path, stale_after in journal["locks"] if after_kill else ():
        if safe.lstat(home, path):
            with harness_lock(home, path, stale_after, _LOCK_SECONDS):
                pass  # Taking a lock over clears one that the killed apply held.
    our_folders = folders_above(journal["ours"])
    for number, (path, new_inode) in enumerate(journal["swaps"]):
        slot = str(number)
        waiting = (info := safe.lstat(build, slot)) is not None and info.st_ino == new_inode
        if waiting and (kept := safe.lstat(build, slot + _OLD)):
            # The swap stopped between its two steps.
            if (live := safe.lstat(home, path)) is None:
                with safe.closing(os.open(build, safe.FOLDER)) as folder:
                    _swap_in(folder, slot, home, path)
            elif os.path.samestat(kept, live):
                continue
        for old in (slot + _OLD,) if waiting else (slot + _OLD, slot):
            _carry_across(build, old, home, path, journal["untouched"])
            displaced += _set_aside(build, old, path, journal, our_folders, key)
        if new_inode is None:
            _prune(home, path)
    # Without the journal, whatever a kill leaves from here on is known to be disposable.
    safe.unlink(build, "journal")
    safe.remove_tree(build)
    return displaced


def _carry_across(build: str, old: str, home: str, path: str, untouched: list[str]) -> None:
    for owned in untouched:
        inside = old + owned[len(path) :]
        if (
            owned.startswith(path + "/")
            and safe.lstat(build, inside)
            and not safe.lstat(home, owned)
        ):
            with safe.parent_of(home, owned, create=True) as (folder, name):
                os.rename(f"{build}/{inside}", name, dst_dir_fd=folder)


def _set_aside(
    build: str, held: str, path: str, job: Job, our_folders: set[str], key: bytes
) -> Iterator[tuple[str, str]]:
    """`held` is where the content that was at `path` lies in the build folder."""
    if (info := safe.lstat(build, held)) is None:
        return
    if stat.S_ISDIR(info.st_mode):
        if ~info.st_mode & 0o700:
            os.chmod(f"{build}/{held}", info.st_mode | 0o700)
        names = sorted(set(os.listdir(f"{build}/{held}")) - LITTER)
        if path in our_folders or not names:
            for name in _not_linked_across(f"{build}/{held}", names, job["home"], path):
                inner = f"{held}/{name}", f"{path}/{name}"
                yield from _set_aside(build, *inner, job, our_folders, key)
            return
    elif _fingerprint(build, held, key) in job["ours"].get(path, ()):
        return
    yield path, _move_aside(f"{build}/{held}", job["aside"], path)


def _not_linked_across(held: str, names: list[str], home: str, path: str) -> list[str]:
    """A file that the new folder holds as well is not displaced, whatever is in it."""
    linked = set()
    with suppress(OSError), safe.parent_of(home, f"{path}/") as (live, _):
        for name in names:
            with safe.if_there():
                info = os.lstat(f"{held}/{name}")
                if info.st_nlink > 1 and os.path.samestat(info, os.lstat(name, dir_fd=live)):
                    linked.add(name)
    return [name for name in names if name not in linked]


def _move_aside(source: str, aside: str, path: str) -> str:
    # What was set aside a moment ago may be in the way, and may be a link.
    while os.path.lexists(f"{aside}/{path}") or any(
        (info := safe.lstat(aside, folder)) and not stat.S_ISDIR(info.st_mode)
        for folder in folders_above([path])
    ):
        aside += "~"
    target = f"{aside}/{path}"
    safe.make_private_folders(os.path.dirname(target))
    os.rename(source, target)
    return target


def _prune(home: str, path: str) -> None:
    with suppress(OSError):
        while path := path.rpartition("/")[0]:
            with safe.if_there(), safe.parent_of(home, path) as (folder, name):
                os.rmdir(name, dir_fd=folder)
