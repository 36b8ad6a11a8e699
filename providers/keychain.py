"""The macOS Keychain, through `security`."""

import errno
import subprocess
from collections.abc import Mapping

_NOT_FOUND = 44
# `security -i` cuts a longer command short.
_MAX_COMMAND = 4000


def read_item(service: str, environ: Mapping[str, str]) -> bytes | None:
    done = _security(environ, "find-generic-password", "-s", service, "-w")
    if done.returncode == _NOT_FOUND:
        return None
    if done.returncode:
        raise OSError(errno.EACCES, "the Keychain is locked or refused access", service)
    try:
        # A value that is not plain ASCII is printed in hex.
        return bytes.fromhex(done.stdout.decode())
    except ValueError:
        return done.stdout.strip()


def write_item(service: str, data: bytes, environ: Mapping[str, str]) -> None:
    # On standard input, because other users can read a command line.
    user = environ.get("USER", "").replace("\\", "\\\\").replace('"', '\\"')
    command = f'add-generic-password -U -a "{user}" -s "{service}" -X {data.hex()}\n'
    if len(command) > _MAX_COMMAND or _security(environ, "-i", stdin=command.encode()).returncode:
        raise OSError(errno.EACCES, "the Keychain did not take the login", service)


def delete_item(service: str, environ: Mapping[str, str]) -> None:
    if _security(environ, "delete-generic-password", "-s", service).returncode not in (
        0,
        _NOT_FOUND,
    ):
        raise OSError(errno.EACCES, "the Keychain did not delete the item", service)


def _security(
    environ: Mapping[str, str], *arguments: str, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    try:
        command = ["security", *arguments]
        return subprocess.run(command, env=environ, input=stdin, capture_output=True, timeout=15)
    except subprocess.TimeoutExpired:
        raise OSError(errno.ETIMEDOUT, "the Keychain did not answer") from None
