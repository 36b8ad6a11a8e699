"""What a request would cost at API prices, by the data that comes with genai-prices."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from mj.renderers.harnesses.records.base import Tokens

# Costs are whole numbers of these, so that sums are exact.
PER_DOLLAR = 10**9
# Below the point at which any model's dearer rate for long contexts starts.
_SHORT_CONTEXT = 30_000


def edition() -> str:
    from importlib.metadata import version

    return version("genai-prices")


@lru_cache(256)
def without_secrets(provider: str) -> str:
    """A name as it is, and of a URL only the host, since any other part may hold a key."""
    if re.fullmatch(r"[\w-]*", provider):
        return provider
    found = re.match(r"https?://(?:[^/]*@)?([\w.-]+)(?::\d+)?(?:[/?#]|$)", provider)
    return f"https://{found[1]}" if found else ""


def cost(model: str, provider: str, at: float, tokens: Tokens, *, is_sum: bool) -> int | None:
    """None if the model has no known price. A sum of several requests gets the base rate."""
    if not model or (seller := _seller(model, provider)) is None:
        return None
    from genai_prices import Usage, calc_price

    whole_input = tokens.input + tokens.cache_read + tokens.cache_write
    shares = whole_input // _SHORT_CONTEXT + 1 if is_sum else 1
    usage = Usage(
        input_tokens=whole_input // shares,
        cache_read_tokens=tokens.cache_read // shares,
        cache_write_tokens=tokens.cache_write // shares,
        cache_write_1h_tokens=min(tokens.cache_write_1h, tokens.cache_write) // shares,
        output_tokens=tokens.output // shares,
    )
    when = datetime.fromtimestamp(at, UTC)
    try:
        price = calc_price(usage, model, **seller, genai_request_timestamp=when)
    except ValueError:
        return None
    return round(price.total_price * shares * PER_DOLLAR)


@lru_cache(256)
def _seller(model: str, provider: str) -> dict[str, Any] | None:
    """The provider that served it if its price is known, and else the model's maker."""
    from genai_prices import Usage, calc_price

    named: dict[str, Any] = {"provider_api_url" if "://" in provider else "provider_id": provider}
    for seller in (named, {}) if provider else ({},):
        try:
            calc_price(Usage(), model, **seller)
        except LookupError:
            continue
        return seller
    return None
