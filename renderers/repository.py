"""The part of the file system that a hermetic compile may read."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

# Stands for a folder outside the repository. Nothing can exist below it.
NOWHERE = Path(os.devnull)


@dataclass(frozen=True)
class Repository:
    root: Path
    # What git tracks or would add, relative to the root. None if there is no git to ask.
    listed: frozenset[str] | None = None
    # Folders that the config names and git ignores, whether they exist here or not.
    ignored: frozenset[str] = frozenset()
    submodules: bool = True
    # The work tree, if `root` is a copy of one of its commits.
    original: Path | None = None
    # Writes a path of that commit into the copy.
    extract: Callable[[Path], object] | None = None
    _resolved: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def locate(self, path: Path) -> Path:
        """Where to read a folder that the config names."""
        if (
            self.original
            and not path.is_relative_to(self.root)
            and path.is_relative_to(self.original)
        ):
            path = self.root / path.relative_to(self.original)
        if self.extract:
            self.extract(path)
        return path if self.holds(path) else NOWHERE / path.name

    def contains(self, path: Path | str) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def holds(self, path: Path | str) -> bool:
        """False for what lies outside, and for what git ignores: it is this machine's alone."""
        real, prefix = self._real(str(path)), os.path.join(self.root, "")
        if not real.startswith(prefix):
            return real == str(self.root)
        if self.listed is None:
            return True
        if (relative := real.removeprefix(prefix)) in self._known:
            return True
        # A submodule is listed as one entry.
        in_submodule = any(str(parent) in self.listed for parent in Path(relative).parents)
        return (in_submodule and self.submodules) or not (
            os.path.lexists(real) or relative in self.ignored
        )

    def _real(self, path: str) -> str:
        """`realpath`, with each folder looked at once: every file of every profile comes here."""
        if path not in self._resolved:
            folder, name = os.path.split(path)
            known = folder in self._resolved and name not in ("", ".", "..")
            if known and not os.path.islink(path):
                self._resolved[path] = os.path.join(self._resolved[folder], name)
            else:
                self._resolved[path] = os.path.realpath(path)
        return self._resolved[path]

    @cached_property
    def _known(self) -> set[str]:
        known: set[str] = set()
        for path in self.listed or ():
            while path and path not in known:
                known.add(path)
                path = path.rpartition("/")[0]
        return known
