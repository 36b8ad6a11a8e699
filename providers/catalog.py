"""A provider's list of models."""

import json

from mj.providers.http import Unreachable, exchange
from mj.schema.facts import CatalogRequest
from mj.schema.values import Table, lookup


class CatalogError(Exception):
    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


def fetch_catalog(request: CatalogRequest, seconds: float) -> Table:
    """Codex's own shape under `models`, or OpenAI's plain list under `data`."""
    try:
        reply = exchange("GET", request.url, seconds, headers=request.headers)
    except Unreachable as failure:
        raise CatalogError(str(failure)) from None
    if reply.status != 200:
        raise CatalogError(f"it answered HTTP {reply.status}", reply.status)
    try:
        body = json.loads(reply.body)
    except (ValueError, RecursionError):
        raise CatalogError("its reply is not JSON") from None
    for shape, name in (("models", "slug"), ("data", "id")):
        entries = lookup(body, shape)
        names = [lookup(entry, name) for entry in entries] if isinstance(entries, list) else []
        if names and all(isinstance(found, str) and found for found in names):
            return {shape: entries}
    raise CatalogError("its reply is not a list of models")
