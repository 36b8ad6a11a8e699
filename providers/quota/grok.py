"""The billing period of a Grok plan, which only Grok's own program can ask for."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from mj.providers.quota.asking import Account, Probe, refusal
from mj.providers.quota.reading import USAGE_PRICED, WEEK, NotRead, Reading, amount, reading, window
from mj.schema.documents import MAX_BYTES
from mj.schema.logins import Login
from mj.schema.values import Table, lookup, table_at
from mj.schema.version import VERSION

_SECONDS = 30
_PASSED_ON = re.compile(r"PATH|HOME|LANG|TMPDIR|SSL_CERT_\w+|(?i:\w+_proxy)|GROK_\w+_URL")
_AUTH_REQUIRED, _NO_SUCH_METHOD = -32000, -32601


def locate(account: Account) -> Probe | str:
    if account.pays_by_key:
        return USAGE_PRICED
    held = account.signed_in()
    return Probe("xAI", "grok", held[1].access_token, lambda: _ask(account, held[1]), held)


def _ask(account: Account, login: Login) -> Reading:
    hello = {"protocolVersion": 1, "clientCapabilities": {}}
    with _agent(account, login) as stream:
        _call(stream, 1, "initialize", hello | {"clientInfo": {"name": "mj", "version": VERSION}})
        return parse(_call(stream, 2, "_x.ai/billing", {}))


@contextmanager
def _agent(account: Account, login: Login) -> Iterator[IO[bytes]]:
    """In a home of its own with no refresh token, so that it cannot rotate the login."""
    if (program := account.find_program("grok")) is None:
        raise NotRead("`grok` is not on PATH", "Install Grok Build.")
    grants = {
        issuer: {key: value for key, value in grant.items() if key != "refresh_token"}
        for issuer, grant in login.record.items()
        if isinstance(grant, dict)
    }
    environ = {name: text for name, text in account.environ.items() if _PASSED_ON.fullmatch(name)}
    # Unlike a pipe, a socket can be shut under a reader, whatever else still holds its other end.
    ours, theirs = socket.socketpair()
    deadline = threading.Timer(_SECONDS, ours.shutdown, [socket.SHUT_RDWR])
    scratch = tempfile.TemporaryDirectory(dir=account.scratch, ignore_cleanup_errors=True)
    with ours, theirs, scratch as home, open(ours.fileno(), "rb", closefd=False) as stream:
        (path := Path(home, "auth.json")).touch(0o600)
        path.write_text(json.dumps(grants))
        with subprocess.Popen(
            [program, "agent", "stdio"],
            env=environ | {"GROK_HOME": home},
            cwd=home,
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                theirs.close()
                deadline.start()
                yield stream
            except ConnectionError:
                raise _no_answer() from None
            finally:
                deadline.cancel()
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)


def _call(stream: IO[bytes], number: int, method: str, params: Table) -> Table:
    message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    os.write(stream.fileno(), json.dumps(message).encode() + b"\n")
    while line := stream.readline(MAX_BYTES):
        try:
            answer = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if lookup(answer, "id") == number and "method" not in answer:
            if answer.get("error"):
                raise _failure(answer["error"])
            return table_at(answer, "result")
    raise _no_answer()


def _no_answer() -> NotRead:
    return NotRead(f"`grok` ended, or gave no answer in {_SECONDS} s")


def _failure(error: Any) -> NotRead:
    """Its text is only searched, since it could quote the token."""
    if status := re.search(r"\b(401|403|429)\b", str(error)):
        return refusal(int(status[1]))
    if (code := lookup(error, "code")) == _NO_SUCH_METHOD:
        return NotRead("this `grok` does not report its billing", "Upgrade Grok Build.")
    return refusal(401) if code == _AUTH_REQUIRED else NotRead("`grok` reported a failure")


def parse(reply: Table) -> Reading:
    config = table_at(reply, "config")
    period = table_at(config, "currentPeriod")
    length = WEEK if str(period.get("type")).endswith("WEEKLY") else "Month"
    resets = period.get("end") or config.get("billingPeriodEnd")
    # Zeros are left out.
    percent, limit, used = config.get("creditUsagePercent", 0), None, None
    if "creditUsagePercent" not in config and (
        limit := amount(lookup(config, "monthlyLimit", "val"))
    ):
        used = amount(lookup(config, "used", "val", default=0))
    return reading([window(length, percent, resets, used=used, limit=limit)] if config else [])
