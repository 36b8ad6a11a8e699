"""Walks a profile's sources. Links are followed, as the user made them."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mj.renderers.repository import NOWHERE, Repository
from mj.schema.diagnostics import Diagnostic, Place, Rule, fault, not_checked
from mj.schema.documents import unreadable

MAX_FILES = 100_000
MAX_BYTES = 2 << 30
MAX_DEPTH = 100
STATE_FILE = "mj.sqlite3"

NEVER_STAGED = frozenset({".git", "__pycache__", ".DS_Store", ".in_use"})


def staged_home_around(path: Path) -> Path | None:
    """The staged home, of any project, that `path` lies in."""
    for folder in (path, *path.parents):
        if folder.parent.parent.name == "homes" and (folder.parents[2] / STATE_FILE).exists():
            return folder
    return None


class Walker:
    """Counts what it finds, so one walker serves one profile."""

    def __init__(
        self, staged_homes: Path, withheld: Callable[[str], bool], repository: Repository | None
    ) -> None:
        self.warnings: list[Diagnostic] = []
        # The folders that were listed, and the targets of links.
        self.visited: set[str] = set()
        self._staged_homes = staged_homes
        self._withheld = withheld
        self._repository = repository
        self._fence: Repository | None = None
        # What even a hermetic compile may read.
        self._fetched: list[Repository] = []
        self._files = self._folders = self._searched = self._bytes = 0
        self._apart: set[str] = set()
        self._holders: dict[Path, set[tuple[int, int]]] = {}

    def check_overlap(self, path: Path, place: Callable[[], Place | None]) -> None:
        if self._repository:
            return
        real, homes = os.path.realpath(path), self._staged_homes
        if real in self._apart:
            return
        if _is_within(real, homes) or _is_within(homes, real) or staged_home_around(Path(real)):
            cause = f"{path} overlaps mj's staged homes, which would make mj copy its own output"
            remedy = "Keep sources and the data directory (MJ_DATA_DIR) apart."
            raise fault(Rule.OVERLAP, cause, remedy, place())
        self._apart.add(real)

    def may_read(self, path: Path | str) -> bool:
        if self._fence and not self._fence.holds(path):
            self._skip(str(path), "is a link out of its repository", "Replace it with the file.")
            return False
        if not self._repository or any(r.holds(path) for r in (self._repository, *self._fetched)):
            return True
        if not str(path).startswith(f"{NOWHERE}/") and not self._repository.contains(path):
            cause = f"{os.path.basename(path)} leads out of the repository"
            self.warnings.append(not_checked(cause, Place(Path(path))))
        return False

    @contextmanager
    def fenced(self, fence: Repository | None, *, is_fetched: bool) -> Iterator[None]:
        """Inside, no link is followed out of someone else's folder."""
        self._fence = fence
        self._fetched += [fence] if fence and is_fetched else []
        try:
            yield
        finally:
            self._fence = None

    def walk(self, root: Path, entry: str, staged: str = "") -> Iterator[tuple[str, str, int]]:
        """Each file at or below `root/entry`, as (staged path, source path, mode)."""
        path = os.path.join(root, entry)
        try:
            is_link = stat.S_ISLNK(os.lstat(path).st_mode)
            yield from self._visit(path, staged or entry, is_link, self._around(root))
        except OSError as error:
            absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
            if not (absent and error.filename == path):
                raise unreadable(error.filename or path, error) from None

    def may_search(self, path: Path, *, is_start: bool) -> bool:
        """Whether it is a folder to look in. Like a walk, a search ends at a loop or the limit."""
        if not self.may_read(path):
            return False
        is_link = os.path.islink(path)
        if not os.path.isdir(path):
            if is_link and not os.path.exists(path):
                self.skip_dangling(str(path))
            return False
        if is_link and not is_start and _identity(os.stat(path)) in self._around(path.parent):
            self._skip_loop(str(path))
            return False
        self._searched += 1
        self._check_limits(str(path))
        return True

    def _around(self, folder: Path) -> set[tuple[int, int]]:
        """The folder, and those that really hold it."""
        if folder not in self._holders:
            real = Path(os.path.realpath(folder))
            self._holders[folder] = {_identity(os.stat(one)) for one in (real, *real.parents)}
        return self._holders[folder]

    def _visit(
        self, path: str, relative: str, is_link: bool, copying: set[tuple[int, int]]
    ) -> Iterator[tuple[str, str, int]]:
        if self._withheld(relative) or not self.may_read(path):
            return
        try:
            info = os.stat(path)
        except OSError as error:
            if not is_link or error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            self.skip_dangling(path)
            return
        if stat.S_ISDIR(info.st_mode) and _identity(info) in copying:
            self._skip_loop(path)
            return
        if is_link:
            self.check_overlap(Path(path), lambda: Place(Path(path)))
            self.visited.add(os.path.realpath(path))
        if stat.S_ISREG(info.st_mode):
            self._files += 1
            self._bytes += info.st_size
            self._check_limits(path, relative)
            yield relative, path, info.st_mode & 0o755 | 0o600
        elif stat.S_ISDIR(info.st_mode):
            self._folders += 1
            self.visited |= {path, f"{path}/"}
            self._check_limits(path, relative)
            with os.scandir(path) as listing:
                children = sorted((child.name, child.is_symlink()) for child in listing)
            inner = copying | {_identity(info)}
            for name, linked in children:
                if name not in NEVER_STAGED:
                    yield from self._visit(f"{path}/{name}", f"{relative}/{name}", linked, inner)
        else:
            self._skip(path, "is a pipe, socket or device", "Move it out of the staged folders.")

    def skip_dangling(self, path: str) -> None:
        self._skip(path, "is a link that leads nowhere", "Repair or remove the link.")

    def _skip_loop(self, path: str) -> None:
        self._skip(path, "links back into a folder that holds it", "Remove the link.")

    def _skip(self, path: str, problem: str, remedy: str) -> None:
        place = Place(Path(path))
        self.warnings.append(Diagnostic(Rule.ENTRY_SKIPPED, f"{path} {problem}", remedy, place))
        self._check_limits(path)

    def _check_limits(self, path: str, relative: str = "") -> None:
        if max(self._files, self._folders, self._searched, len(self.warnings)) > MAX_FILES:
            limit = f"{MAX_FILES:,} files or folders"
        elif self._bytes > MAX_BYTES:
            limit = "2 GiB"
        elif relative.count("/") > MAX_DEPTH:
            limit = f"{MAX_DEPTH} nested folders"
        else:
            return
        cause = f"the profile's sources pass the limit of {limit}"
        remedy = "Move what the harness does not need out of the staged folders."
        raise fault(Rule.LIMIT, cause, remedy, Place(Path(path)))


def _identity(info: os.stat_result) -> tuple[int, int]:
    return info.st_dev, info.st_ino


def _is_within(path: Path | str, folder: Path | str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
