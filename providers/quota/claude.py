"""The windows of a Claude subscription."""

import time
from collections.abc import Iterator

from mj.providers.quota import zai
from mj.providers.quota.asking import VARIABLES, Account, Probe, Secret, request
from mj.providers.quota.reading import (
    HOUR,
    WEEK,
    Reading,
    Window,
    amount,
    moment,
    reading,
    window,
)
from mj.schema.values import Key, Table, lookup, table_at, tables

_HEADERS = {"anthropic-beta": "oauth-2025-04-20", "anthropic-version": "2023-06-01"}
_LENGTHS = {"session": 5 * HOUR, "weekly_all": WEEK, "weekly_scoped": WEEK}
_SETUP_TOKEN = (VARIABLES, "CLAUDE_CODE_OAUTH_TOKEN")


def locate(account: Account) -> Probe | str:
    def source(name: str) -> Key:
        in_settings = ("settings.json", "env", name)
        return in_settings if account.secret(*in_settings) else (VARIABLES, name)

    keys = [source(name) for name in ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")]
    key = next(filter(None, (account.secret(*at) for at in keys)), None)
    token = account.secret(*_SETUP_TOKEN)
    if key or account.text("settings.json", "apiKeyHelper") or (account.pays_by_key and not token):
        base = source("ANTHROPIC_BASE_URL")
        return zai.locate(account, account.text(*base) or "", lambda: key, [base, *keys])
    held = None
    # A setup token may lack the scope for this request, so the login is preferred.
    if token and not account.logins:
        account.require_familiar(_SETUP_TOKEN)
    else:
        held = account.signed_in()
        token = Secret.of(held[1].access_token)
    url = f"{account.origin('CLAUDE', 'https://api.anthropic.com')}/api/oauth/usage?cedar_ember=1"
    return Probe(
        "Anthropic", url, token.mark, lambda: parse(request(url, token.reveal(), _HEADERS)), held
    )


def parse(reply: Table) -> Reading:
    note = "extra usage is on" if lookup(reply, "extra_usage", "is_enabled") is True else None
    windows = list(filter(None, _listed(reply))) or _named(reply)
    return reading(windows, note, _banked(table_at(reply, "cedar_ember")))


def _listed(reply: Table) -> Iterator[Window | None]:
    for limit in tables(reply.get("limits")):
        if length := _LENGTHS.get(kind := str(limit.get("kind"))):
            model = lookup(limit, "scope", "model", "display_name") or ""
            scope = model if kind == "weekly_scoped" else None
            yield window(length, limit.get("percent"), limit.get("resets_at"), scope=scope)


def _named(reply: Table) -> Iterator[Window | None]:
    for name, part in reply.items():
        if name == "five_hour" or name.startswith("seven_day"):
            length = 5 * HOUR if name == "five_hour" else WEEK
            scope = name.partition("seven_day_")[2].replace("_", " ").title() or None
            yield window(
                length, lookup(part, "utilization"), lookup(part, "resets_at"), scope=scope
            )


def _banked(offer: Table) -> float | None:
    if offer.get("eligible") is not True:
        return None
    now = time.time()
    return sum(
        amount(grant.get("resets_left")) or 0
        for grant in tables(offer.get("grants"))
        if (moment(grant.get("starts_at")) or now) <= now <= (moment(grant.get("ends_at")) or now)
    )
