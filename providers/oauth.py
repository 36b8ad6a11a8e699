"""Spends a refresh token, once, and says what is known of its fate."""

import json
import re
import subprocess
from collections.abc import Container, Mapping
from enum import Enum, auto

from mj.providers.http import Unreachable, exchange
from mj.schema.logins import RenewalCommand, TokenRequest
from mj.schema.values import Table, lookup, table_at

_SECONDS = 30
_ENDED = re.compile(r"invalid_grant|refresh_token_(expired|reused|invalidated)")
_LIFE = re.compile(r"([0-9]{1,9})(\.[0-9]+)?")
_NEVER_SENT = re.compile(
    r"ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ENETUNREACH|EHOSTUNREACH|ConnectionRefused|getaddrinfo"
    r"|FailedToOpenSocket|Unable to connect|certificate|status code (429|500|503)"
)


class Fate(Enum):
    UNSPENT = auto()  # The issuer did not act on it, so it may be tried again.
    REJECTED = auto()  # The grant has ended.
    UNKNOWN = auto()  # It may have been spent, and a second use could revoke the grant.


class NotRenewed(Exception):
    def __init__(self, reason: str, fate: Fate) -> None:
        super().__init__(reason)
        self.fate = fate


def request_tokens(request: TokenRequest, final_statuses: Container[int]) -> Table:
    body = {"json" if request.as_json else "data": request.fields}
    try:
        reply = exchange("POST", request.url, _SECONDS, **body)
    except Unreachable as failure:
        raise NotRenewed(str(failure), Fate.UNKNOWN if failure.sent else Fate.UNSPENT) from None
    try:
        answer = json.loads(reply.body)
    except ValueError, RecursionError:
        answer = None
    if reply.status < 300:
        if (usable := _usable(table_at(answer))).keys() & {"access_token", "refresh_token"}:
            return usable
        raise NotRenewed("the issuer's reply holds no token", Fate.UNKNOWN)
    codes = (lookup(answer, *key) for key in (["error"], ["error", "code"], ["code"]))
    error = " ".join(code for code in codes if isinstance(code, str))
    if reply.status in final_statuses or _ENDED.search(error):
        raise NotRenewed("the issuer rejected the login", Fate.REJECTED)
    # A gateway's error says nothing of what the issuer behind it did.
    by_gateway = reply.status > 500 and reply.status != 503
    fate = Fate.UNKNOWN if by_gateway else Fate.UNSPENT
    raise NotRenewed(f"the issuer answered HTTP {reply.status}", fate)


def _usable(answer: Table) -> Table:
    """One odd field must not spoil the record that holds the only copy of the new token."""
    usable: Table = {
        name: value
        for name, value in answer.items()
        if name != "expires_in" and isinstance(value, str) and value.strip() and value.isprintable()
    }
    life = answer.get("expires_in")
    # Some issuers write it as text.
    if isinstance(life, str | int | float) and (found := _LIFE.fullmatch(str(life))):
        usable["expires_in"] = int(found[1])
    return usable


def run_renewal(command: RenewalCommand, environ: Mapping[str, str]) -> None:
    """The command's output is only searched, never shown: it can hold tokens."""
    name = " ".join(command.argv)
    try:
        done = subprocess.run(
            command.argv,
            env={**environ, **command.variables},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=2 * _SECONDS,
            # Out of reach of Ctrl-C, which would lose the new token.
            start_new_session=True,
        )
    except OSError, ValueError:
        raise NotRenewed(f"`{name}` could not be started", Fate.UNSPENT) from None
    except subprocess.TimeoutExpired:
        raise NotRenewed(f"`{name}` did not finish", Fate.UNKNOWN) from None
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace")
        if _ENDED.search(output) or re.search(r"status code 40[01]", output):
            raise NotRenewed("the issuer rejected the login", Fate.REJECTED)
        fate = Fate.UNSPENT if _NEVER_SENT.search(output) else Fate.UNKNOWN
        raise NotRenewed(f"`{name}` failed", fate)
