"""Asks an installed harness for its version."""

import re
import subprocess
import tempfile


def printed_by(argv: list[str], search_path: str, seconds: float, *home_variables: str) -> bytes:
    """What it prints in an empty home with no key in its environment. Nothing if it fails."""
    with tempfile.TemporaryDirectory(prefix="mj-asking-") as scratch:
        try:
            return subprocess.run(
                argv,
                env={"PATH": search_path, **dict.fromkeys(("HOME", *home_variables), scratch)},
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=seconds,
                check=True,
            ).stdout
        except OSError, subprocess.SubprocessError:
            return b""


def version_of(program: str, search_path: str) -> str | None:
    return version_in(printed_by([program, "--version"], search_path, 30).decode(errors="replace"))


def version_in(printed: str) -> str | None:
    found = re.search(r"\d{1,9}(\.\d{1,9}){1,7}(-[\w.]{1,40})?", printed, re.ASCII)
    return found[0] if found else None
