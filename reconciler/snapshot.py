"""A commit's files in a scratch folder: the paths asked for, and what their links lead to."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from mj.providers import git
from mj.renderers.sources import MAX_BYTES, MAX_FILES
from mj.schema.diagnostics import Rule, fault


class Snapshot:
    def __init__(self, original: Path, environ: Mapping[str, str], commit: str, root: Path) -> None:
        self.original, self._environ, self.commit, self.root = original, environ, commit, root
        tree = git.list_tree(original, environ, commit)
        self._left = {name: blob for name, blob in tree.items() if not blob.is_submodule}
        self._submodules = {name: blob.name for name, blob in tree.items() if blob.is_submodule}

    def former_path(self, path: Path) -> Path:
        """Where the commit has a file whose folder has been moved since, if that is plain."""
        if str(path.relative_to(self.original)) in self._left:
            return path
        namesakes = [self.original / name for name in self._left if name.endswith(path.name)]
        gone = [old for old in namesakes if old.name == path.name and not old.exists()]
        # A harness's own files below it can have the same name.
        tops = [old for old in gone if all(other.is_relative_to(old.parent) for other in gone)]
        return tops[0] if tops else path

    def moved_submodules(self) -> list[str]:
        now = git.submodules(self.original, self._environ)
        return sorted({name for name, _ in now.items() ^ self._submodules.items()})

    def extract(self, path: Path) -> Path:
        """`path` may lie in the work tree or in the snapshot. Returns it in the snapshot."""
        if not path.is_relative_to(self.root) and path.is_relative_to(self.original):
            path = self.root / path.relative_to(self.original)
        pending = [path]
        while pending:
            pending += self._write(pending.pop())
        return path

    def _write(self, path: Path) -> list[Path]:
        """Returns where the links among the new files lead."""
        if not path.is_relative_to(self.root):
            return []
        wanted = f"{path.relative_to(self.root)}/".removeprefix("./")
        # What lies below the path, and any link on the way to it.
        names = [n for n in self._left if f"{n}/".startswith(wanted) or wanted.startswith(f"{n}/")]
        blobs = [self._left.pop(name) for name in names]
        if len(blobs) > MAX_FILES or sum(blob.size for blob in blobs) > MAX_BYTES:
            cause = f"{wanted} is past the limit of {MAX_FILES:,} files or 2 GiB in that commit"
            raise fault(Rule.LIMIT, cause, "Compare with another commit.")
        targets = []
        contents = git.read_blobs(self.original, self._environ, blobs) if blobs else ()
        for name, blob, content in zip(names, blobs, contents, strict=True):
            file = self.root / name
            # A crafted tree can name a path outside, or one that leads through a link.
            if os.path.realpath(file) != str(file) or os.path.lexists(file):
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(blob.mode):
                file.symlink_to(target := os.fsdecode(content))
                targets.append(Path(os.path.normpath(file.parent / target)))
            else:
                file.write_bytes(content)
                file.chmod(blob.mode & 0o755)
        return targets
