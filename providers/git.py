"""Calls to git. Only `clone` and `fetch` use the network, and none runs a hook."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
lazy import tempfile

from mj.schema.diagnostics import Rule, fault

# What one person's global rules ignore, a colleague's git would add.
_REPOSITORY_ONLY = ("-c", f"core.excludesFile={os.devnull}")
_GIT = (
    "git",
    "--no-optional-locks",
    "--no-replace-objects",
    "-c",
    "core.fsmonitor=false",
    "-c",
    f"core.hooksPath={os.devnull}",
)
_FETCH_SECONDS = 300
_LOCATING = re.compile("GIT_(?!CONFIG|SSH|SSL|ASKPASS|PROXY|HTTP|EXEC_PATH)")


class Blob(NamedTuple):
    name: str
    mode: int
    size: int

    @property
    def is_submodule(self) -> bool:
        return self.mode == 0o160000


def would_track(path: Path, environ: Mapping[str, str]) -> bool:
    """Whether `path` lies in a work tree that tracks it, or does not ignore it."""
    if not work_tree(path.parent):
        return False
    existing = next(folder for folder in path.parents if folder.is_dir())
    done = run(existing, environ, "check-ignore", "--quiet", "--", str(path))
    return done is not None and done.returncode == 1


def tracks(path: Path, environ: Mapping[str, str]) -> bool:
    """Whether git tracks `path`, or the file that it links to. Raises Fault if git cannot say."""
    return any(
        # In any case, since on macOS a tracked Secrets.toml is the same file.
        output(file.parent, environ, "ls-files", "--", f":(icase,literal){file.name}")
        for file in {path, Path(os.path.realpath(path))}
        if work_tree(file.parent)
    )


def describe_head(folder: Path, environ: Mapping[str, str]) -> str | None:
    """The commit checked out at `folder`, with `-dirty` if tracked files differ from it."""
    if not work_tree(folder):
        return None
    done = run(folder, environ, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    return os.fsdecode(done.stdout).strip() if done and done.returncode == 0 else None


def changes(root: Path, environ: Mapping[str, str], watched: Sequence[str]) -> list[str]:
    """The tracked files that differ from HEAD, and the others below `watched`, ignored or not."""
    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    others = ("--literal-pathspecs", "ls-files", "-z", "--others", "--", *watched)
    changed = [entry[3:] for entry in output(root, environ, *status).split(b"\0")]
    return [
        os.fsdecode(name) for name in changed + output(root, environ, *others).split(b"\0") if name
    ]


def index(root: Path, environ: Mapping[str, str]) -> dict[str, bool]:
    """Each tracked file, and whether git looks at it: it can be told to overlook a file's edits."""
    entries = output(root, environ, "ls-files", "-z", "-v").split(b"\0")[:-1]
    return {os.fsdecode(entry[2:]): entry[:1] == b"H" for entry in entries}


def work_tree(path: Path) -> Path | None:
    """Like git, it passes over an empty `.git`, which Codex's sandbox can leave."""
    marks = (folder / ".git" for folder in (path, *path.parents))
    return next((mark.parent for mark in marks if mark.exists() and not _is_empty(mark)), None)


def _is_empty(folder: Path) -> bool:
    try:
        return not os.listdir(folder)
    except OSError:
        return False


def list_files(root: Path, environ: Mapping[str, str]) -> dict[str, bool]:
    """Each file that git tracks (True) or would add (False)."""
    arguments = (
        "ls-files",
        "-z",
        "-t",
        "--cached",
        "--others",
        "--exclude-per-directory=.gitignore",
    )
    entries = output(root, environ, *arguments).split(b"\0")[:-1]
    return {os.fsdecode(entry[2:]).rstrip("/"): entry[:1] != b"?" for entry in entries}


def ignored(root: Path, environ: Mapping[str, str], paths: Sequence[str]) -> set[str]:
    """Those of `paths` that the repository's own rules ignore, whether they exist or not."""
    asked = b"".join(os.fsencode(f"./{path}") + b"\0" for path in paths)
    arguments = ("check-ignore", "--no-index", "--verbose", "-z", "--stdin")
    answer = output(root, environ, *_REPOSITORY_ONLY, *arguments, stdin=asked, success=(0, 1))
    fields = os.fsdecode(answer).split("\0")[:-1]
    return {
        path.removeprefix("./")
        for source, pattern, path in zip(fields[::4], fields[2::4], fields[3::4], strict=True)
        if source.endswith(".gitignore") and not pattern.startswith("!")
    }


def commit_of(root: Path, environ: Mapping[str, str], revision: str) -> str | None:
    """For `A...B`, the commit at which B left A."""
    base, dots, tip = revision.partition("...")
    if dots:
        ends = [commit_of(root, environ, end or "HEAD") or "" for end in (base, tip)]
        found = output(root, environ, "merge-base", *ends, success=(0, 1)) if all(ends) else b""
        return found.decode().strip() or None
    if ".." in revision:
        return None
    arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return output(root, environ, *arguments, success=(0, 1)).decode().strip() or None


def list_tree(root: Path, environ: Mapping[str, str], commit: str) -> dict[str, Blob]:
    listing = output(root, environ, "ls-tree", "-r", "-z", "--long", "--full-tree", commit)
    found = {}
    for entry in listing.split(b"\0")[:-1]:
        about, path = entry.split(b"\t", 1)
        mode, kind, name, size = about.decode().split()
        found[os.fsdecode(path)] = Blob(name, int(mode, 8), int(size) if kind == "blob" else 0)
    return found


def submodules(root: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The commit that the index has for each."""
    listing = os.fsdecode(output(root, environ, "ls-files", "-z", "--stage"))
    return {
        path: commit for commit, path in re.findall(r"(?:^|\0)160000 (\w+) \d\t([^\0]+)", listing)
    }


def read_blobs(root: Path, environ: Mapping[str, str], blobs: Sequence[Blob]) -> Iterator[bytes]:
    """As they are stored: no filter runs, and no line ending is converted."""
    asked = "".join(f"{blob.name}\n" for blob in blobs).encode()
    # Through a file, so that only one is in memory at a time.
    with tempfile.TemporaryFile() as printed:
        output(root, environ, "cat-file", "--batch", stdin=asked, stdout=printed.fileno())
        printed.seek(0)
        for blob in blobs:
            printed.readline()
            yield printed.read(blob.size)
            printed.readline()


def clone(url: str, folder: Path, environ: Mapping[str, str]) -> None:
    """On the user's terminal, since git may ask for a password or a host key."""
    try:
        command = ["git", "clone", "--quiet", "--", url, str(folder)]
        if subprocess.run(command, env=environ, stdout=sys.stderr).returncode == 0:
            return
        cause, remedy = "`git clone` failed", "Check the URL and your access to it."
    except OSError:
        cause, remedy = "git is not on PATH", "Install git."
    raise fault(Rule.GIT_FAILED, cause, remedy)


def check_out_copy(root: Path, environ: Mapping[str, str], commit: str, folder: Path) -> None:
    """A second repository that borrows the first one's objects, and changes nothing in it."""
    options = ("--quiet", "--shared", "--no-checkout", "--template=")
    run(root, environ, "clone", *options, "--", ".", str(folder), protocols="file")
    folder.mkdir(exist_ok=True)
    output(folder, environ, f"--git-dir={folder}/.git", "checkout", "--quiet", "--detach", commit)


def fetch(
    root: Path,
    environ: Mapping[str, str],
    *arguments: str,
    cancelled: Callable[[], bool] = lambda: False,
) -> bool:
    """git's own message is withheld, since a rewritten URL in it can hold a token."""
    options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc")
    deadline = time.monotonic() + _FETCH_SECONDS
    with subprocess.Popen(
        [*_GIT, "fetch", *options, *arguments],
        cwd=root,
        env=_environment(environ, "https:http:ssh:git:file"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # With no terminal, ssh cannot stop to ask either.
        start_new_session=True,
    ) as process:
        try:
            while not cancelled() and time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0.1) == 0
            return False
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGTERM)


def output(
    root: Path,
    environ: Mapping[str, str],
    *arguments: str,
    stdin: bytes = b"",
    stdout: int = subprocess.PIPE,
    success: tuple[int, ...] = (0,),
) -> bytes:
    done = run(root, environ, *arguments, stdin=stdin, stdout=stdout)
    if done is None:
        raise fault(Rule.GIT_FAILED, "git is not on PATH, or did not answer", "Install git.")
    if done.returncode not in success:
        remedy = f"Run `git -C {root} status` to see why. In a container, set safe.directory."
        raise fault(Rule.GIT_FAILED, f"git cannot read the repository at {root}", remedy)
    return done.stdout


def run(
    folder: Path,
    environ: Mapping[str, str],
    *arguments: str,
    stdin: bytes = b"",
    stdout: int = subprocess.PIPE,
    protocols: str = "none",
) -> subprocess.CompletedProcess[bytes] | None:
    """None if git is missing or too slow. With no `protocols`, not even a partial clone fetches."""
    try:
        return subprocess.run(
            [*_GIT, *arguments],
            cwd=folder,
            env=_environment(environ, protocols),
            input=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            timeout=60,
        )
    except OSError, subprocess.TimeoutExpired:
        return None


def _environment(environ: Mapping[str, str], protocols: str) -> dict[str, str]:
    # Inside a git hook, the others would point at the hook's repository instead.
    kept = {name: value for name, value in environ.items() if not _LOCATING.match(name)}
    return kept | {"GIT_ALLOW_PROTOCOL": protocols, "GIT_TERMINAL_PROMPT": "0"}
