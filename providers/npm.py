"""Asks the user's own npm, so that their registry, login and proxy apply. No script is run."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from mj.schema import strict_json
from mj.schema.values import Table, lookup, strings_in, table_at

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
            lock = strict_json.decode(Path(scratch, "package-lock.json").read_bytes())
        except OSError:
            raise NpmError("no package-lock.json") from None
    return {
        folder.removeprefix("node_modules/"): _archive(folder, entry)
        for folder, entry in table_at(lock, "packages").items()
        # An optional package that the registry lacks has no version.
        if folder and lookup(entry, "version") and not entry.get("inBundle")
    }


def _archive(folder: str, entry: Table) -> Table:
    """npm copies these fields from the registry as they are."""
    name = entry.get("name") or folder.rpartition("node_modules/")[2]
    hashes = [one for one in str(entry.get("integrity")).split() if one.startswith("sha512-")]
    limits = {
        key: [text for _, text in strings_in(entry.get(key))] for key in ("os", "cpu", "libc")
    }
    return {
        "package": f"{name}@{entry['version']}",
        "integrity": hashes[0] if hashes else "",
        **{key: listed for key, listed in limits.items() if listed},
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
        code = str(lookup(strict_json.decode(done.stdout), "error", "code"))
        raise NpmError(code if re.fullmatch(r"[A-Z_\d]+", code) else f"status {done.returncode}")
