"""The windows of a ChatGPT plan."""

import time
from collections.abc import Iterator
from typing import Any

from mj.providers.quota import zai
from mj.providers.quota.asking import VARIABLES, Account, Probe, Secret, request
from mj.providers.quota.reading import (
    USAGE_PRICED,
    Reading,
    Window,
    amount,
    reading,
    window,
)
from mj.schema.values import Table, lookup, table_at, tables

_CONFIG = "config.toml"


def locate(account: Account) -> Probe | str:
    if account.pays_by_key:
        return _by_key(account)
    held = _, login = account.signed_in()
    base = account.address(_CONFIG, "chatgpt_base_url") or "https://chatgpt.com"
    if base in ("https://chatgpt.com", "https://chat.openai.com"):
        base += "/backend-api"
    url = f"{base}/wham/usage" if "/backend-api" in base else f"{base}/api/codex/usage"
    workspace = (login.account or "").rpartition("/")[2]
    headers = {"ChatGPT-Account-Id": workspace} if workspace else {}
    token = login.access_token
    return Probe("OpenAI", url, token, lambda: parse(request(url, token, headers)), held)


def _by_key(account: Account) -> Probe | str:
    if not (catalog := account.catalog):
        return USAGE_PRICED
    provider = (_CONFIG, "model_providers", account.text(_CONFIG, "model_provider") or "")
    variable = account.text(*provider, "env_key") or ""

    def bearer() -> str:
        return catalog.headers.get("Authorization", "").removeprefix("Bearer ")

    def find_key() -> Secret | None:
        if deferred := account.deferred.get(variable):
            return Secret(deferred.mark, bearer)
        return Secret.of(key) if (key := bearer()) else None

    chosen_by = [
        (_CONFIG, "model_provider"),
        *((*provider, name) for name in ("base_url", "env_key", "experimental_bearer_token")),
        (VARIABLES, variable),
    ]
    return zai.locate(account, catalog.url, find_key, chosen_by)


def parse(reply: Table) -> Reading:
    windows = list(_windows(reply.get("rate_limit"), None))
    for extra in tables(reply.get("additional_rate_limits")):
        windows += _windows(extra.get("rate_limit"), extra.get("limit_name") or "")
    credit, note = table_at(reply, "credits"), None
    if credit.get("unlimited") is True:
        note = "unlimited credits"
    elif balance := amount(credit.get("balance")):
        note = f"{balance:,.2f} credits"
    banked = amount(lookup(reply, "rate_limit_reset_credits", "available_count"))
    return reading(windows, note, banked)


def _windows(limit: Any, scope: Any) -> Iterator[Window | None]:
    # The primary window can be the weekly one, so each is named by its length.
    for name in ("primary_window", "secondary_window"):
        part = table_at(limit, name)
        after = amount(part.get("reset_after_seconds"))
        resets = part.get("reset_at") or (after and time.time() + after)
        length = amount(part.get("limit_window_seconds")) or name.split("_")[0].title()
        yield window(length, part.get("used_percent"), resets, scope=scope)
