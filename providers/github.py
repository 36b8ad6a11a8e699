"""This machine's GitHub token, and how git and gh are given it."""

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress

HOST = "github.com"
TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_SECONDS = 10
# `echo` is built into the shell, so the token is on no command line.
_HELPER = (
    '!f() { test "$1" != get || { echo username=x-access-token; '
    'echo "password=${GH_TOKEN:-$GITHUB_TOKEN}"; }; }; f'
)


def find_token(environ: Mapping[str, str], gh: str | None) -> str | None:
    exported = (environ.get(name, "").strip() for name in TOKEN_VARIABLES)
    token = next(filter(None, exported), "")
    if not token and gh:
        with suppress(OSError, subprocess.SubprocessError, UnicodeError):
            token = subprocess.run(
                [gh, "auth", "token", "--hostname", HOST],
                env=environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_SECONDS,
                check=True,
            ).stdout.strip()
    return token if re.fullmatch(r"[!-~]+", token) else None


def git_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Not GIT_CONFIG_KEY_n: a harness that hides every *KEY* from its shell would break git.

    The empty helper drops those of the target, which might store the token.
    """
    key, name = f"credential.https://{HOST}.helper", "GIT_CONFIG_PARAMETERS"
    return {name: f"{variables.get(name, '')} '{key}=' '{key}={_HELPER}'".lstrip()}
