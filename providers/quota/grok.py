"""The billing period of a Grok plan, which only Grok's own program can ask for."""

import json
import re
lazy import asyncio

from mj.providers.quota.asking import Account, Probe, refusal
from mj.providers.quota.reading import USAGE_PRICED, WEEK, NotRead, Reading, amount, reading, window
from mj.schema.logins import Login
from mj.schema.values import Table, lookup, table_at
lazy from mj.providers.acp import AcpError, Refused, SignInNeeded, connect

_SECONDS = 30
_PASSED_ON = re.compile(r"PATH|HOME|LANG|TMPDIR|SSL_CERT_\w+|(?i:\w+_proxy)|GROK_\w+_URL")
_NO_SUCH_METHOD = -32601


def locate(account: Account) -> Probe | str:
    if account.pays_by_key:
        return USAGE_PRICED
    held = account.signed_in()
    return Probe("xAI", "grok", held[1].access_token, lambda: _ask(account, held[1]), held)


def _ask(account: Account, login: Login) -> Reading:
    """In a home of its own with no refresh token, so that it cannot rotate the login."""
    if (program := account.find_program("grok")) is None:
        remedy = "Install Grok Build, or run `mj harness install` if it is pinned."
        raise NotRead("`grok` is not installed", remedy)
    grants = {
        issuer: {key: value for key, value in grant.items() if key != "refresh_token"}
        for issuer, grant in login.record.items()
        if isinstance(grant, dict)
    }
    environ = {name: text for name, text in account.environ.items() if _PASSED_ON.fullmatch(name)}
    with account.scratch() as home:
        (path := home / "auth.json").touch(0o600)
        path.write_text(json.dumps(grants))
        environ |= {"GROK_HOME": str(home), "GROK_DISABLE_AUTOUPDATER": "1"}
        return parse(_billing([program, "agent", "stdio"], environ, str(home)))


def _billing(argv: list[str], environ: dict[str, str], cwd: str) -> Table:
    async def call() -> Table:
        async with connect(argv, environ, cwd, seconds=_SECONDS, grace=0) as agent:
            return await agent.call("_x.ai/billing", {})

    try:
        return asyncio.run(call())
    except Refused as error:
        if error.status or isinstance(error, SignInNeeded):
            raise refusal(error.status or 401) from None
        if error.code == _NO_SUCH_METHOD:
            raise NotRead(
                "this `grok` does not report its billing", "Upgrade Grok Build."
            ) from None
        raise NotRead("`grok` reported a failure") from None
    except AcpError as error:
        raise NotRead(f"`grok` failed: {error}") from None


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
