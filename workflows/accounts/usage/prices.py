"""What a request would cost at API prices, by the data that comes with genai-prices."""

import re
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple
lazy from importlib.metadata import version

lazy from genai_prices import Usage, calc_price
lazy from genai_prices.types import ModelInfo, ModelPrice

from mj.renderers.harnesses.records.base import Tokens

# Costs are whole numbers of these, so that sums are exact.
PER_DOLLAR = 10**9
# Below the point at which any model's dearer rate for long contexts starts.
_SHORT_CONTEXT = 30_000


def edition() -> str:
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
    if not model or (tariff := _tariff(model, provider)) is None:
        return None
    whole_input = tokens.input + tokens.cache_read + tokens.cache_write
    shares = whole_input // _SHORT_CONTEXT + 1 if is_sum else 1
    try:
        rates = tariff.rates(at, whole_input // shares)
    except ValueError:
        return None
    price = (
        rates.request * shares
        + rates.input * tokens.input
        + rates.cache_read * tokens.cache_read
        + rates.cache_write * tokens.cache_write
        + rates.for_an_hour * min(tokens.cache_write_1h, tokens.cache_write)
        + rates.output * tokens.output
    )
    return round(price * PER_DOLLAR)


class _Rates(NamedTuple):
    """Dollars for a request as such, and for one token of each kind."""

    request: Decimal
    input: Decimal
    cache_read: Decimal
    cache_write: Decimal
    # On top of `cache_write`.
    for_an_hour: Decimal
    output: Decimal


class _Tariff:
    """One model's prices. Within a period and a tier they are linear, so the library, which takes
    longer over a request than reading its record does, is asked once for each of those."""

    def __init__(self, model: ModelInfo) -> None:
        self._model = model
        # By the identity of a period's prices: where its tiers start, and the rates of each.
        self._periods: dict[int, tuple[list[int], list[_Rates]]] = {}

    def rates(self, at: float, whole_input: int) -> _Rates:
        prices = self._model.get_prices(datetime.fromtimestamp(at, UTC))
        if id(prices) not in self._periods:
            tiers = (tier for one in vars(prices).values() for tier in getattr(one, "tiers", ()))
            starts = sorted({tier.start for tier in tiers})
            self._periods[id(prices)] = starts, [_rates(prices, n + 1) for n in (0, *starts)]
        starts, rates = self._periods[id(prices)]
        return rates[bisect_left(starts, whole_input)]


def _rates(prices: ModelPrice, whole_input: int) -> _Rates:
    """Of the tier that `whole_input` is in: what each further token adds."""

    def price(
        whole: int = whole_input, read: int = 0, written: int = 0, hour: int = 0, output: int = 0
    ) -> Decimal:
        usage = Usage(
            input_tokens=whole,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=hour,
            output_tokens=output,
        )
        return prices.calc_price(usage)["total_price"]

    request, plain = price(0), price()
    each = (plain - request) / whole_input
    return _Rates(
        request,
        each,
        cache_read=each + price(read=1) - plain,
        cache_write=each + price(written=1) - plain,
        for_an_hour=price(written=1, hour=1) - price(written=1),
        output=price(output=1) - plain,
    )


@lru_cache(256)
def _tariff(model: str, provider: str) -> _Tariff | None:
    """That of the provider that served it if its price is known, and else its maker's."""
    named: dict[str, Any] = {"provider_api_url" if "://" in provider else "provider_id": provider}
    for seller in (named, {}) if provider else ({},):
        with suppress(LookupError):
            return _Tariff(calc_price(Usage(), model, **seller).model)
    return None
