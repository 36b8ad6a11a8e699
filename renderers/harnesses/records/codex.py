"""Codex's rollouts. Old ones have running totals; new ones also have a record of each response."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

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
from mj.renderers.harnesses.records.entries import (
    Edit,
    Entry,
    added_by,
    call_text,
    patch_edits,
    path_in,
    text_of,
)
from mj.schema.values import Table, lookup, table_at

_COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
# Old versions numbered the turns of each thread, so only a UUID tells one turn from all others.
_UUID_LENGTH = 36
# What Codex itself says in the user's role, in versions that do not mark it.
_INJECTED = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")


def _tokens(used: list[int]) -> Tokens:
    whole_input, read, written, output = used
    return Tokens(max(whole_input - read - written, 0), read, written, output)


class CodexRecords(Records):
    folders = ("sessions", "archived_sessions")
    endings = (".jsonl", ".jsonl.zst")
    usage_words = re.compile(b'"token_|"turn_context"|"session_meta"')
    settings_file = ("config.toml", "toml")
    entry_words = re.compile(
        b'"(?:response_item|turn_context|session_meta|FileChange|patch_apply_end)"'
    )

    def usage(self, record: Table, memory: Table, setup: Setup) -> Iterator[Finding]:
        kind, payload = record.get("type"), table_at(record, "payload")
        if kind == "turn_context":
            memory |= {"model": label(payload.get("model")), "turn": label(payload.get("turn_id"))}
        # Any later one is replayed from a parent.
        elif kind == "session_meta" and "thread" not in memory:
            memory |= _thread(payload, moment(record.get("timestamp")))
        elif kind == "token_usage_record" and _is_own(record, memory):
            yield from _response(payload, moment(record.get("timestamp")), memory, setup)
        elif kind == "event_msg" and payload.get("type") == "token_count" and payload.get("info"):
            at, is_own = moment(record.get("timestamp")), _is_own(record, memory)
            for finding in _running_total(payload["info"], at, memory, setup):
                if is_own or isinstance(finding, Mark):
                    yield finding

    def conversation_name(self, path: str) -> str:
        return super().conversation_name(path)[-_UUID_LENGTH:]

    def entries(self, record: Table, memory: Table) -> Iterator[Entry]:
        kind, payload = record.get("type"), table_at(record, "payload")
        if kind in ("session_meta", "turn_context"):
            memory["folder"] = path_in(payload.get("cwd")) or memory.get("folder")
        at, folder = moment(record.get("timestamp")), memory.get("folder") or ""
        entry = Entry("tool_result", at, "", folder, label(payload.get("call_id")))
        item = table_at(payload, "item")
        if kind == "response_item":
            yield from _item(payload, entry)
        elif item.get("type") == "FileChange" and item.get("status") == "completed":
            yield entry._replace(call=item["id"], edits=_changes(item), succeeded=True)
        elif payload.get("type") == "patch_apply_end" and payload.get("success"):
            yield entry._replace(edits=_changes(payload), succeeded=True)


def _item(item: Table, entry: Entry) -> Iterator[Entry]:
    kind = item["type"]
    if kind == "message" and item["role"] in ("user", "assistant"):
        notes = table_at(item, "internal_chat_message_metadata_passthrough")
        parts = [
            part
            for number, part in enumerate(item["content"])
            if lookup(notes, "content_item_metadata", number, "provenance", "type") != "harness"
            and not text_of([part]).startswith(_INJECTED)
        ]
        yield entry._replace(role=item["role"], text=text_of(parts))
    elif kind in ("function_call", "custom_tool_call"):
        arguments = item.get("arguments") or item.get("input") or ""
        edits = patch_edits(arguments) if item["name"] == "apply_patch" else ()
        with suppress(ValueError):
            arguments = json.loads(arguments)
        tool = ".".join(filter(None, (item.get("namespace"), item["name"])))
        yield entry._replace(role="tool_call", text=call_text(tool, arguments), edits=edits)
    elif kind in ("function_call_output", "custom_tool_call_output"):
        text = text_of(item["output"])
        # Old versions record no other sign that a patch was applied.
        yield entry._replace(text=text, succeeded="Success. Updated the following" in text)


def _changes(event: Table) -> Iterator[Edit]:
    for path, change in table_at(event, "changes").items():
        written = change["content"].splitlines() if change.get("type") == "add" else []
        lines = written or added_by(change.get("unified_diff") or "")
        yield from (Edit(name, lines) for name in (path, change.get("move_path")) if name)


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


def _is_own(record: Table, memory: Table) -> bool:
    return record.get("ordinal") is None or record["ordinal"] >= memory.get("own_from", 0)


def _provider(memory: Table, setup: Setup) -> str:
    name: str = memory.get("provider", "")
    return label(lookup(setup.settings, "model_providers", name, "base_url")) or name


def _response(payload: Table, at: float | None, memory: Table, setup: Setup) -> Iterator[Request]:
    usage, total = payload["usage"], counts(table_at(payload, "thread_token_usage"), *_COUNTS)
    counted_as_total = not memory.get("has_responses") and total == memory.get("total")
    memory["has_responses"] = True
    if not counted_as_total:
        # Some providers give every response the same id.
        key = key_of("codex", payload.get("response_id"), payload.get("turn_id"), total)
        model = label(payload.get("model")) or memory.get("model", "")
        tokens, partial = _tokens(counts(usage, *_COUNTS)), lacks(usage, _COUNTS[0], _COUNTS[-1])
        yield Request(key, at, model, _provider(memory, setup), tokens, partial=partial)


def _running_total(info: Table, at: float | None, memory: Table, setup: Setup) -> Iterator[Finding]:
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
        _provider(memory, setup),
        _tokens(used),
        rank=not parent,
        echoes=(key_of(parent, total), memory["started"]) if parent else None,
    )


RECORDS = CodexRecords()
