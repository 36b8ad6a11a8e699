"""The windows of a Kimi Code plan."""

import os
from collections.abc import Iterator
from typing import Any

from mj.providers.quota.asking import VARIABLES, Account, Probe, Secret, request
from mj.providers.quota.reading import (
    DAY,
    HOUR,
    USAGE_PRICED,
    WEEK,
    NotRead,
    Reading,
    Window,
    amount,
    reading,
    spent,
    window,
)
from mj.schema.logins import Slot
from mj.schema.values import Table, lookup, table_at, tables

_MAINLAND = "https://api.kimi.com/coding/v1"
# Each region's login has a file of its own.
_REGIONS = {
    "kimi-code.json": _MAINLAND,
    "kimi-code-env-0e4f99c69cc27850.json": "https://api.kimi.ai/coding/v1",
}
_MANAGED = ("config.toml", "providers", "managed:kimi-code")
_KEY = (VARIABLES, "KIMI_API_KEY")
_UNITS = {"SECOND": 1, "MINUTE": 60, "HOUR": HOUR, "DAY": DAY, "WEEK": WEEK}
_RATIOS: dict[str, int | str] = {
    "limit_5h": 5 * HOUR,
    "limit_7d": WEEK,
    "limit_month_total": "Month",
    "limit_month_code": "Month code",
}


def locate(account: Account) -> Probe | str:
    held, base = None, account.address(VARIABLES, "KIMI_CODE_BASE_URL")
    if token := account.secret(*_KEY):
        account.require_familiar(_KEY, (VARIABLES, "KIMI_BASE_URL"))
        other = (account.text(VARIABLES, "KIMI_BASE_URL") or _MAINLAND).rstrip("/")
        if not base and other not in _REGIONS.values():
            return USAGE_PRICED
        base = base or other
    elif account.pays_by_key or (not account.logins and _has_own_provider(account)):
        return USAGE_PRICED
    else:
        named = f"{os.path.basename(account.text(*_MANAGED, 'oauth', 'key') or '')}.json"
        held = next((h for h in account.logins if _file(h[0]) == named), account.signed_in())
        token, base = Secret.of(held[1].access_token), _service(account, held[0], base)
    url = f"{base}/usages"
    return Probe("Kimi", url, token.mark, lambda: parse(request(url, token.reveal())), held)


def _has_own_provider(account: Account) -> bool:
    providers = table_at(account.values, *_MANAGED[:2])
    return any(lookup(provider, "api_key") for provider in providers.values())


def _file(slot: Slot) -> str:
    return os.path.basename(slot.staged)


def _service(account: Account, slot: Slot, base: str | None) -> str:
    own = _REGIONS.get(_file(slot))
    if not base and (account.text(*_MANAGED, "base_url") or "").rstrip("/") != own:
        base = account.address(*_MANAGED, "base_url")
    # A setting that picks one region must not send the other's token there.
    if own and (not base or base in _REGIONS.values()):
        return own
    if not base:
        raise NotRead("the login's service is not known", "Set KIMI_CODE_BASE_URL.")
    return base


def parse(reply: Table) -> Reading:
    return reading(_windows(reply))


def _windows(reply: Table) -> Iterator[Window | None]:
    """Counts come first, since they outrank ratios."""
    yield _window(WEEK, table_at(reply, "usage"))
    for limit in tables(reply.get("limits")):
        unit = str(lookup(limit, "window", "timeUnit")).removeprefix("TIME_UNIT_")
        length = (amount(lookup(limit, "window", "duration")) or 0) * _UNITS.get(unit, 0)
        yield _window(length, table_at(limit, "detail") or limit)
    for name, span in _RATIOS.items():
        yield _window(span, table_at(reply, "usages", name))


def _window(length: float | str, part: Table) -> Window | None:
    limit, ratio = amount(part.get("limit")), amount(part.get("used_ratio"))
    used = spent(limit, part.get("used"), part.get("remaining"))
    names = ("resetAt", "reset_at", "resetTime", "reset_time")
    resets: Any = next(filter(None, map(part.get, names)), None)
    return window(length, ratio and ratio * 100, resets, used=used, limit=limit)
