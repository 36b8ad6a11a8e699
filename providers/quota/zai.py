"""The windows of a Coding Plan at Z.ai or Zhipu."""

import re
from collections.abc import Callable, Iterable

from mj.providers.quota.asking import Account, Probe, Secret, refusal, request
from mj.providers.quota.reading import (
    DAY,
    HOUR,
    USAGE_PRICED,
    WEEK,
    NotRead,
    Reading,
    SignedOut,
    Window,
    amount,
    reading,
    spent,
    window,
)
from mj.schema.values import Key, Table, lookup, tables

_HOSTS = {"api.z.ai": "Z.ai", "open.bigmodel.cn": "Zhipu"}
_UNITS: dict[float | None, int] = {3: HOUR, 6: WEEK}
_WITHOUT_UNIT: dict[float | None, int] = {5: 5 * HOUR, 1: WEEK, 7: 7 * DAY}


def locate(
    account: Account, base_url: str, find_key: Callable[[], Secret | None], chosen_by: Iterable[Key]
) -> Probe | str:
    """A key for any other host is priced by usage."""
    found = re.match(r"https://([^/?#:]+)(:443)?(/|$)", base_url.lower())
    if not found or (host := found[1]) not in _HOSTS:
        return USAGE_PRICED
    account.require_familiar(*chosen_by)
    if not (key := find_key()):
        raise NotRead("only the harness can get this profile's key", "Set `quota = false`.")
    url = f"{account.origin('ZAI', f'https://{host}')}/api/monitor/usage/quota/limit"
    return Probe(_HOSTS[host], url, key.mark, lambda: parse(request(url, key.reveal())))


def parse(reply: Table) -> Reading:
    # It reports failures with HTTP 200.
    if reply and reply.get("success") is not True:
        if (code := reply.get("code")) == 401:
            raise SignedOut("the service refused the key")
        raise refusal(429) if code == 429 else NotRead("the service reported a failure")
    limits = tables(lookup(reply, "data", "limits"))
    return reading(_window(x) for x in limits if x.get("type") in ("TOKENS_LIMIT", "CREDIT_LIMIT"))


def _window(limit: Table) -> Window | None:
    number, unit = amount(limit.get("number")), _UNITS.get(amount(limit.get("unit")))
    length = number * unit if number and unit else _WITHOUT_UNIT.get(number)
    allowance = amount(limit.get("usage"))
    used = spent(allowance, limit.get("currentValue"), limit.get("remaining"))
    resets = limit.get("nextResetTime")
    return window(length, limit.get("percentage"), resets, used=used, limit=allowance)
