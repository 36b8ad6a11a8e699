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
    found = re.search(rb"\d{1,9}(\.\d{1,9})+(-[\w.]+)?", printed)
    return found[0].decode() if found else None
