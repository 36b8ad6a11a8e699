"""A provider's list of models."""

import re
import time
from functools import partial
from urllib.parse import quote

from mj.providers.http import Unreachable, exchange
from mj.schema import strict_json
from mj.schema.documents import MAX_BYTES
from mj.schema.facts import CatalogRequest
from mj.schema.values import Table, lookup, map_strings

# Codex refuses a file with half of a surrogate pair.
_mended = partial(re.compile("[\ud800-\udfff]").sub, "\ufffd")


class CatalogError(Exception):
    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


def fetch_catalog(request: CatalogRequest, seconds: float) -> Table:
    """Codex's own shape under `models`, or OpenAI's plain list under `data`."""
    deadline = time.monotonic() + seconds
    raw = _fetch(request.url, request, seconds)
    (shape, entries, more), size = _page(raw), len(raw)
    # Anthropic's list, and those of gateways like it, come a page at a time.
    while more and shape == "data":
        last = entries[-1]["id"]
        url = f"{request.url}{'&' if '?' in request.url else '?'}after_id={quote(last, safe='')}"
        try:
            raw = _fetch(url, request, max(round(deadline - time.monotonic(), 1), 0))
        except CatalogError as error:
            # Without its status, or a 404 would pass for a provider that has no list.
            raise CatalogError(f"for a later page, {error}") from None
        if (size := size + len(raw)) > MAX_BYTES:
            raise CatalogError("its pages are over 16 MiB")
        if lookup(strict_json.decode(raw), shape) == []:
            break  # The page before it was full, and the last.
        later_shape, page, more = _page(raw)
        if later_shape != shape or page[-1]["id"] == last:
            break  # It does not know `after_id`.
        entries += page
    return {shape: entries}


def _fetch(url: str, request: CatalogRequest, seconds: float) -> bytes:
    try:
        reply = exchange("GET", url, seconds, headers=request.headers)
    except Unreachable as failure:
        raise CatalogError(str(failure)) from None
    if reply.status != 200:
        raise CatalogError(f"it answered HTTP {reply.status}", reply.status)
    return reply.body


def _page(raw: bytes) -> tuple[str, list[Table], bool]:
    """Its shape, its entries, and whether more follow."""
    if (body := strict_json.decode(raw)) is None:
        raise CatalogError("its reply is not JSON")
    if re.search(rb"\\u[dD]", raw):
        body = map_strings(body, _mended, keys=True)
    for shape, name in (("models", "slug"), ("data", "id")):
        entries = lookup(body, shape)
        names = [lookup(entry, name) for entry in entries] if isinstance(entries, list) else []
        if names and all(isinstance(found, str) and found for found in names):
            return shape, entries, body.get("has_more") is True
    raise CatalogError("its reply is not a list of models")
