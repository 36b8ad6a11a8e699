"""Pinned commits as folders, each named after the hash of its content."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from mj.reconciler.host import locks, safe
from mj.schema.declarations import Pin
from mj.schema.diagnostics import Rule, fault
lazy from mj.providers import git
lazy from mj.reconciler.snapshot import Snapshot


class Checkouts:
    """A cache. Its content is checked at each use, since an agent can write here too."""

    def __init__(self, folder: Path, environ: Mapping[str, str], *, online: bool) -> None:
        self._folder, self._environ, self._online = folder, environ, online

    def open(self, url: str, pin: Pin) -> Path:
        root = self._folder / pin.hash
        # A pin whose commit or path was edited by hand must not pass for what its hash names.
        receipt = _receipt(root, pin.commit, pin.path)
        if receipt.exists() and _hash(root) == pin.hash:
            return root
        if not self._online:
            cause = f"commit {pin.commit[:12]} of {url} is not cached, and mj is offline"
            raise fault(Rule.PIN_UNAVAILABLE, cause, "Run it once without --offline.")
        if self.take(url, pin.commit, pin.path)[1] != pin.hash:
            cause = f"commit {pin.commit[:12]} of {url} does not have the hash in mj.lock"
            remedy = "Find out who changed the pin. `mj lock --update` makes it anew."
            raise fault(Rule.PIN_UNAVAILABLE, cause, remedy)
        return root

    def take(self, url: str, revision: str, path: str) -> tuple[str, str]:
        """Fetch `path`, and what its links lead to. Returns the commit and the hash."""
        with self._scratch() as scratch:
            commit = _fetch(scratch / "git", self._environ, url, revision)
            snapshot = Snapshot(scratch / "git", self._environ, commit, scratch / "files")
            if not os.path.lexists(snapshot.extract(snapshot.root / os.path.normpath(path))):
                cause = f"commit {commit[:12]} of {url} has no `{path}`"
                remedy = (
                    "Correct `path`. It starts at the repository's top, and enters no submodule."
                )
                raise fault(Rule.FILE_MISSING, cause, remedy)
            root = self._folder / (found := _hash(snapshot.root))
            if _hash(root) != found:
                safe.remove_tree(str(root))
                snapshot.root.rename(root)
            _receipt(root, commit, path).touch()
        return commit, found

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """Under one name, so that the next fetch clears what a killed one left."""
        scratch = self._folder / "fetching"
        with locks.exclusive(f"{self._folder}/lock"):
            safe.remove_tree(str(scratch))
            safe.make_private_folders(f"{scratch}/git")
            try:
                yield scratch
            finally:
                safe.remove_tree(str(scratch))


def _receipt(root: Path, commit: str, path: str) -> Path:
    return root.with_suffix(f".{hashlib.sha256(f'{commit} {path}'.encode()).hexdigest()[:16]}")


def _fetch(folder: Path, environ: Mapping[str, str], url: str, revision: str) -> str:
    git.output(folder, environ, "init", "--quiet", "--bare", "--template=")
    if git.fetch(folder, environ, "--depth=1", "--", url, revision):
        revision = "FETCH_HEAD"
    # Some servers give no commit by its id, and none by a shortened one.
    elif not git.fetch(
        folder, environ, "--", url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"
    ):
        remedy = f"Check that `git ls-remote {url}` works without asking for a password."
        raise fault(Rule.PIN_UNAVAILABLE, f"{url} could not be fetched", remedy)
    if not (commit := git.commit_of(folder, environ, revision)):
        remedy = "Correct `rev`. If the history was rewritten, run `mj lock --update`."
        raise fault(Rule.PIN_UNAVAILABLE, f"{url} has no `{revision}`", remedy)
    return commit


def contents(root: Path) -> dict[str, str]:
    """Each file and link, with its kind and the hash of what git stores for it."""
    found = {}
    for folder, folders, names in os.walk(root):
        for path in (f"{folder}/{name}" for name in (*folders, *names) if name != ".DS_Store"):
            if stat.S_ISLNK(mode := os.lstat(path).st_mode):
                kind, digest = "link", hashlib.sha256(os.fsencode(os.readlink(path)))
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    digest = hashlib.file_digest(file, "sha256")
                kind = "program" if mode & 0o100 else "file"
            else:
                continue
            found[path.removeprefix(f"{root}/")] = f"{kind} {digest.hexdigest()}"
    return found


def _hash(root: Path) -> str:
    lines = sorted(os.fsencode(f"{path}\0{about}\n") for path, about in contents(root).items())
    return f"sha256-{hashlib.sha256(b''.join(lines)).hexdigest()}"
