"""Codex's rollouts. Old ones have running totals; new ones also have a record of each response."""

from collections.abc import Iterator

from mj.renderers.harnesses.records.base import (
    Finding,
    Mark,
    Records,
    Request,
    Setup,
    Tokens,
    counts,
    key_of,
    label,
    lacks,
    moment,
)
from mj.schema.values import Table, lookup, table_at

_COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
# Old versions numbered the turns of each thread, so only a UUID tells one turn from all others.
_UUID_LENGTH = 36


def _tokens(used: list[int]) -> Tokens:
    whole_input, read, written, output = used
    return Tokens(max(whole_input - read - written, 0), read, written, output)


class CodexRecords(Records):
    folders = ("sessions", "archived_sessions")
    endings = (".jsonl", ".jsonl.zst")
    usage_words = (b'"token_', b'"turn_context"', b'"session_meta"')
    settings_file = ("config.toml", "toml")

    def usage(self, record: Table, memory: Table, setup: Setup) -> Iterator[Finding]:
        kind, payload = record.get("type"), table_at(record, "payload")
        at = moment(record.get("timestamp"))
        # Any later one is replayed from a parent.
        if kind == "session_meta" and "thread" not in memory:
            memory |= _thread(payload, at)
        elif kind == "turn_context":
            memory |= {"model": label(payload.get("model")), "turn": label(payload.get("turn_id"))}
        name, own_from = memory.get("provider", ""), memory.get("own_from", 0)
        provider = label(lookup(setup.settings, "model_providers", name, "base_url")) or name
        is_own = record.get("ordinal") is None or record["ordinal"] >= own_from
        if kind == "token_usage_record" and is_own:
            yield from _response(payload, at, provider, memory)
        elif kind == "event_msg" and payload.get("type") == "token_count" and payload.get("info"):
            found = _running_total(payload["info"], at, provider, memory)
            yield from (finding for finding in found if is_own or isinstance(finding, Mark))


def _thread(meta: Table, at: float | None) -> Table:
    own_from = meta.get("subagent_history_start_ordinal")
    parent = (
        meta.get("forked_from_id")
        or meta.get("parent_thread_id")
        or lookup(meta, "source", "subagent", "thread_spawn", "parent_thread_id")
    )
    return {
        "thread": label(meta.get("id")),
        "provider": label(meta.get("model_provider")),
        "started": at,
        "own_from": int(own_from or 0),
        # Needed only where no ordinal says what is replayed.
        "parent": label(parent) if own_from is None else "",
    }


def _response(payload: Table, at: float | None, provider: str, memory: Table) -> Iterator[Request]:
    usage, total = payload["usage"], counts(table_at(payload, "thread_token_usage"), *_COUNTS)
    counted_as_total = not memory.get("has_responses") and total == memory.get("total")
    memory["has_responses"] = True
    if not counted_as_total:
        # Some providers give every response the same id.
        key = key_of("codex", payload.get("response_id"), payload.get("turn_id"), total)
        model = label(payload.get("model")) or memory.get("model", "")
        tokens, partial = _tokens(counts(usage, *_COUNTS)), lacks(usage, _COUNTS[0], _COUNTS[-1])
        yield Request(key, at, model, provider, tokens, partial=partial)


def _running_total(
    info: Table, at: float | None, provider: str, memory: Table
) -> Iterator[Finding]:
    total, before = counts(info["total_token_usage"], *_COUNTS), memory.get("total", [0] * 4)
    if total == before:
        return
    memory["total"] = total
    thread, turn, parent = memory.get("thread"), memory.get("turn", ""), memory.get("parent")
    yield Mark(key_of(thread, total), at)
    if memory.get("has_responses"):
        return
    if last := info.get("last_token_usage"):
        used = counts(last, *_COUNTS)
    else:
        used = [max(now - then, 0) for now, then in zip(total, before, strict=True)]
    yield Request(
        key_of("codex", turn if len(turn) == _UUID_LENGTH else (thread or at, turn), total),
        at,
        memory.get("model", ""),
        provider,
        _tokens(used),
        rank=not parent,
        echoes=(key_of(parent, total), memory["started"]) if parent else None,
    )


RECORDS = CodexRecords()
