"""Swaps built files into a live home, and clears up after that or after a kill."""

from __future__ import annotations

import json
import os
import stat
from contextlib import ExitStack, suppress

from . import safe, syscalls
from .build import Job, built_path
from .fingerprints import Index, Stamp, of_open_file
from .locks import harness_lock
from .scan import LITTER, folders_above

# The name that replaced content takes where it cannot be exchanged in one step.
_OLD = ".old"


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
                held.enter_context(harness_lock(home, path, stale_after, wait=15))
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
            if syscalls.exchange(build, slot, folder, name):
                return
            kinds = (os.lstat(slot, dir_fd=build), os.lstat(name, dir_fd=folder))
            if all(stat.S_ISREG(info.st_mode) for info in kinds):
                # A second name keeps the old file, so that the rename below can replace it.
                os.link(name, slot + _OLD, src_dir_fd=folder, dst_dir_fd=build)
            else:
                os.rename(name, slot + _OLD, src_dir_fd=folder, dst_dir_fd=build)
        os.rename(slot, name, src_dir_fd=build, dst_dir_fd=folder)


def _take_out(build: int, slot: str, home: str, path: str) -> None:
    with safe.if_there(), safe.parent_of(home, path) as (folder, name):
        os.rename(name, slot + _OLD, src_dir_fd=folder, dst_dir_fd=build)


def settle(home: str, work: str, key: bytes) -> list[tuple[str, str]]:
    """Empty the build folder, in whatever state it was left.

    Returns the content that was set aside, as (path in the home, where it is now).
    """
    build, displaced = f"{work}/build", []
    try:
        journal = json.loads(safe.read(build, "journal") or b"")
    except ValueError:
        journal = {"swaps": [], "ours": {}}  # Nothing is swapped before the journal is whole.
    our_folders = folders_above(journal["ours"])
    for number, (path, new_inode) in enumerate(journal["swaps"]):
        slot = str(number)
        waiting = (info := safe.lstat(build, slot)) is not None and info.st_ino == new_inode
        if waiting and safe.lstat(build, slot + _OLD) and not safe.lstat(home, path):
            # The kill fell between two renames.
            with safe.closing(os.open(build, safe.FOLDER)) as folder:
                _swap_in(folder, slot, home, path)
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
) -> list[tuple[str, str]]:
    """`held` is where the content that was at `path` lies in the build folder."""
    if (info := safe.lstat(build, held)) is None:
        return []
    if stat.S_ISDIR(info.st_mode):
        os.chmod(f"{build}/{held}", info.st_mode | 0o700)
        names = sorted(set(os.listdir(f"{build}/{held}")) - LITTER)
        if path in our_folders or not names:
            return [
                moved
                for name in names
                for moved in _set_aside(
                    build, f"{held}/{name}", f"{path}/{name}", job, our_folders, key
                )
            ]
    elif _fingerprint(build, held, key) in job["ours"].get(path, ()):
        return []
    return [(path, move_aside(f"{build}/{held}", f"{job['aside']}/{path}"))]


def move_aside(source: str, target: str) -> str:
    safe.make_private_folders(os.path.dirname(target))
    while os.path.lexists(target):
        target += "~"
    os.rename(source, target)
    return target


def _prune(home: str, path: str) -> None:
    with suppress(OSError):
        while path := path.rpartition("/")[0]:
            with safe.parent_of(home, path) as (folder, name):
                os.rmdir(name, dir_fd=folder)
