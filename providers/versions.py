"""Asks an installed harness for its version."""

import re
import subprocess
import tempfile


def version_of(program: str, search_path: str) -> str | None:
    with tempfile.TemporaryDirectory(prefix="mj-version-") as scratch:
        try:
            printed = subprocess.run(
                [program, "--version"],
                env={"HOME": scratch, "PATH": search_path},
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=30,
                check=True,
            ).stdout
        except (OSError, subprocess.SubprocessError):
            return None
    return version_in(printed.decode(errors="replace"))


def version_in(printed: str) -> str | None:
    found = re.search(r"\d{1,9}(\.\d{1,9}){1,7}(-[\w.]{1,40})?", printed, re.ASCII)
    return found[0] if found else None
