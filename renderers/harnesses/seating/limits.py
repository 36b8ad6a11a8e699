"""A parent's limits on files, in a form that each harness can be told."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from glob import iglob
from pathlib import Path


@dataclass(frozen=True)
class Limits:
    """What a parent may not touch, and so neither may its children."""

    # Globs that start with `/` or with `**/`. Each stands for what lies below it too.
    unreadable: Sequence[str] = ()
    # In the workspace. A folder ends with a slash.
    unwritable: Sequence[str] = ()

    def globs(self) -> list[str]:
        """`unreadable`, for a harness to which a folder does not stand for its files."""
        stems = (glob.removesuffix("/**") for glob in self.unreadable)
        return [stem + ending for stem in stems for ending in ("", "/**")]

    def wildcards(self, cwd: Path) -> list[str]:
        """`globs` for paths relative to `cwd`, where any star crosses slashes."""
        found = set()
        for glob in self.globs():
            head, stars, tail = glob.partition("**")
            if stars and cwd.is_relative_to(head or "/"):
                glob = tail.removeprefix("/") or "*"
            glob = re.sub(r"\*\*/?", "*", glob.removeprefix(f"{cwd}/"))
            found |= {glob, f"*/{glob}"}
        return sorted(found)

    def matcher(self, cwd: Path) -> re.Pattern[str]:
        """Of `wildcards`. In any case of letters, as on macOS."""
        return re.compile("|".join(map(fnmatch.translate, self.wildcards(cwd))) or "(?!)", re.I)

    def existing(self, cwd: Path) -> Iterator[str]:
        """The unreadable paths that there are now, a folder for all that it holds."""
        for glob in self.unreadable:
            stem = glob.removesuffix("/**")
            # Not a search of the whole disk, or of all that lies around the workspace.
            if stem.startswith("/") and not cwd.is_relative_to(stem.partition("**")[0]):
                yield from iglob(stem, recursive=True, include_hidden=True)
        is_shut, start = self.matcher(cwd).match, len(os.path.join(cwd, ""))
        for folder, inner, files in os.walk(cwd) if self.unreadable else ():
            below = os.path.join(folder, "")
            names = [*files, *(f"{name}/" for name in inner)]
            shut = {name.rstrip("/") for name in names if is_shut(below[start:] + name)}
            inner[:] = [name for name in inner if name not in shut]
            yield from (below + name for name in shut)


def anchored(pattern: str) -> str:
    """A relative one holds at any depth, which is never less than a harness means by it."""
    pattern = pattern.rstrip("/")
    if pattern.startswith(("/", "~/", "**/")):
        return os.path.expanduser(pattern)
    return f"**/{pattern.removeprefix('./') or '*'}"
