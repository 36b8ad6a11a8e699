"""Asks the user's own npm, so that their registry, login and proxy apply. No script is run."""

import json
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mj.schema.values import Table, lookup

_SECONDS = 1800
_ALWAYS = (
    *("--json", "--ignore-scripts", "--no-global", "--no-dry-run", "--no-update-notifier"),
    # Its own pauses would take over a minute to find that there is no network.
    *("--fetch-retry-mintimeout=500", "--fetch-retry-maxtimeout=2000"),
)
_ONLY_A_LOCK = (
    *("--package-lock-only", "--package-lock", "--lockfile-version=3", "--save", "--no-audit"),
    *("--install-strategy=hoisted", "--no-engine-strict", "--prefer-online"),
)


class NpmError(Exception):
    """Holds npm's code alone, since its text can quote a registry's URL and token."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


def resolve(npm: str, package: str, wanted: str, environ: Mapping[str, str]) -> dict[str, Table]:
    """All that it needs on any platform, by folder below node_modules."""
    with tempfile.TemporaryDirectory(prefix="mj-npm-") as scratch:
        _run([npm, "install", *_ONLY_A_LOCK], [f"{package}@{wanted}"], scratch, environ)
        try:
            entries = json.loads(Path(scratch, "package-lock.json").read_bytes())["packages"]
        except (OSError, ValueError, KeyError):
            raise NpmError("no package-lock.json") from None
    return {
        folder.removeprefix("node_modules/"): _archive(folder, entry)
        for folder, entry in entries.items()
        # An optional package that the registry lacks has no version.
        if folder and "version" in entry and not entry.get("inBundle")
    }


def _archive(folder: str, entry: Table) -> Table:
    name = entry.get("name") or folder.rpartition("node_modules/")[2]
    hashes = [found for found in entry.get("integrity", "").split() if found.startswith("sha512-")]
    limits = {key: entry[key] for key in ("os", "cpu", "libc") if entry.get(key)}
    return {
        "package": f"{name}@{entry['version']}",
        "integrity": hashes[0] if hashes else "",
        **{key: [value] if isinstance(value, str) else value for key, value in limits.items()},
    }


def fetch(npm: str, specs: Sequence[str], folder: str, environ: Mapping[str, str]) -> None:
    """Leaves each package's tarball in `folder`."""
    with tempfile.TemporaryDirectory(prefix="mj-npm-") as scratch:
        _run([npm, "pack", f"--pack-destination={folder}"], specs, scratch, environ)


def _run(
    command: Sequence[str], specs: Sequence[str], scratch: str, environ: Mapping[str, str]
) -> None:
    # With this, npm looks for no project above the folder, and so reads no project's .npmrc.
    Path(scratch, "package.json").write_text("{}")
    try:
        done = subprocess.run(
            [*command, *_ALWAYS, "--", *specs],
            env=environ,
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise NpmError("ETIMEDOUT") from None
    if done.returncode:
        code = ""
        with suppress(ValueError):
            code = str(lookup(json.loads(done.stdout), "error", "code"))
        raise NpmError(code if re.fullmatch(r"[A-Z_\d]+", code) else f"status {done.returncode}")
