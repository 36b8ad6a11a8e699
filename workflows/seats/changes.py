"""What there is to review: a revision's change, or that of the files since a snapshot."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mj.providers import git
from mj.schema.diagnostics import Rule, fault

MAX_BYTES = 400_000
_DIFF = ("diff-tree", "-r", "--patch", "--find-renames", "--no-ext-diff", "--no-textconv")


@dataclass(frozen=True)
class Change:
    title: str
    diff: str


def root_of(cwd: Path) -> Path:
    if root := git.work_tree(cwd):
        return root
    raise fault(Rule.GIT_FAILED, f"{cwd} is not in a git repository", "Run it inside one.")


def _change(title: str, diff: bytes) -> Change:
    if len(diff) > MAX_BYTES:
        cause = f"the diff has {len(diff):,} bytes; the limit for a review is {MAX_BYTES:,}"
        raise fault(Rule.LIMIT, cause, "Review it in parts, as ranges of commits.")
    return Change(title, diff.decode(errors="replace"))


def _empty_tree(root: Path, environ: Mapping[str, str]) -> str:
    return git.output(root, environ, "hash-object", "-t", "tree", "--stdin").decode().strip()


def of_revision(root: Path, environ: Mapping[str, str], written: str) -> Change:
    """One commit, `A..B`, or `A...B` for what B has gained since it left A."""

    def commit(name: str) -> str:
        if found := git.commit_of(root, environ, name or "HEAD"):
            return found
        remedy = "Name a commit such as HEAD, or a range such as main..HEAD."
        raise fault(Rule.UNKNOWN_NAME, f"git knows no commit `{name or 'HEAD'}`", remedy)

    start, dots, end = written.partition("..." if "..." in written else "..")
    if dots:
        ends = commit(written if dots == "..." else start), commit(end)
    else:
        tip = commit(written)
        ends = git.commit_of(root, environ, f"{tip}^") or _empty_tree(root, environ), tip
    title = (
        f"{written}, which ends at {ends[1]:.12}. The checked-out files may be of another commit"
    )
    return _change(title, git.output(root, environ, *_DIFF, *ends))


@dataclass(frozen=True)
class Snapshots:
    """Trees of the files as they are, new ones too, in a repository of mj's own at `folder`."""

    root: Path
    environ: Mapping[str, str]
    folder: Path

    def _git(self, *arguments: str) -> bytes:
        located = (f"--git-dir={self.folder}", f"--work-tree={self.root}")
        return git.output(self.root, self.environ, *located, *arguments)

    def _asked(self, *arguments: str) -> str:
        return os.fsdecode(git.output(self.root, self.environ, "rev-parse", *arguments))[:-1]

    def take(self) -> str:
        if not (self.folder / "HEAD").exists():
            self._create()
        # The index says what is tracked although ignored, and spares reading unchanged files.
        own = Path(self._asked("--absolute-git-dir"))
        for index in (*own.glob("index"), *own.glob("sharedindex.*")):
            shutil.copy2(index, self.folder)
        (self.folder / "index.lock").unlink(missing_ok=True)
        self._git("add", "--all")
        return self._git("write-tree").decode().strip()

    def _create(self) -> None:
        common = self.root / self._asked("--git-common-dir")
        options = (
            "--bare",
            "--template=",
            f"--object-format={self._asked('--show-object-format')}",
        )
        git.output(self.root, self.environ, "init", *options, str(self.folder))
        (self.folder / "objects/info/alternates").write_bytes(os.fsencode(common / "objects"))
        (self.folder / "info").symlink_to(common / "info")
        self._git("config", "include.path", str(common / "config"))

    def between(self, title: str, before: str, after: str) -> Change:
        return _change(title, self._git(*_DIFF, before, after))

    def uncommitted(self) -> Change:
        head = git.commit_of(self.root, self.environ, "HEAD")
        before = head or _empty_tree(self.root, self.environ)
        return self.between("the uncommitted changes", before, self.take())
