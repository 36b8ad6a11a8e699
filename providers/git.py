"""Read-only questions about git repositories."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path


def would_track(path: Path, environ: Mapping[str, str]) -> bool:
    """Whether `path` lies in a work tree that tracks it, or does not ignore it."""
    if not any((folder / ".git").exists() for folder in path.parents):
        return False
    existing = next(folder for folder in path.parents if folder.is_dir())
    done = _git(existing, environ, "check-ignore", "--quiet", "--", str(path))
    return done is not None and done.returncode == 1


def describe_head(folder: Path, environ: Mapping[str, str]) -> str | None:
    """The commit checked out at `folder`, with `-dirty` if tracked files differ from it."""
    if not any((above / ".git").exists() for above in (folder, *folder.parents)):
        return None
    done = _git(folder, environ, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    return os.fsdecode(done.stdout).strip() if done and done.returncode == 0 else None


def _git(
    folder: Path, environ: Mapping[str, str], *arguments: str
) -> subprocess.CompletedProcess[bytes] | None:
    # Inside a git hook, these would point at the hook's repository instead.
    env = {name: value for name, value in environ.items() if not name.startswith("GIT_")}
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
