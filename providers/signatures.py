"""Whether a commit is signed by one of the SSH keys that a file allows."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from mj.providers import git


def verifies(
    root: Path, environ: Mapping[str, str], commit: str, signers: Path, revoked: Path | None
) -> bool:
    """git judges a key's expiry by the commit's own date."""
    settings = {
        "gpg.ssh.program": "ssh-keygen",
        "gpg.ssh.allowedSignersFile": signers,
        **({"gpg.ssh.revocationFile": revoked} if revoked else {}),
        "gpg.minTrustLevel": "fully",
        # Or any key in the user's GnuPG keyring would do.
        **dict.fromkeys(("gpg.program", "gpg.openpgp.program", "gpg.x509.program"), "false"),
    }
    options = [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]
    done = git.run(root, environ, *options, "verify-commit", commit)
    return done is not None and done.returncode == 0


def signer_is_current(root: Path, environ: Mapping[str, str], commit: str, signers: Path) -> bool:
    """By this machine's clock, since whoever holds an expired key can date a commit back."""
    header = git.output(root, environ, "cat-file", "commit", commit).partition(b"\n\n")[0]
    found = re.search(rb"^gpgsig (.*(?:\n .*)*)", header, re.MULTILINE)
    with tempfile.NamedTemporaryFile(buffering=0) as signature:
        signature.write(found[1].replace(b"\n ", b"\n") + b"\n" if found else b"")
        command = ["ssh-keygen", "-Y", "find-principals", "-f", str(signers), "-s", signature.name]
        return subprocess.run(command, env=environ, capture_output=True).returncode == 0
