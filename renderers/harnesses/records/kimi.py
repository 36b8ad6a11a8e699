"""Kimi Code's wire logs, one for each agent of a conversation."""

import re
from collections.abc import Iterator
from typing import Any

from mj.renderers.harnesses.records.base import (
    Finding,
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
from mj.renderers.harnesses.records.entries import Entry, call_text, file_edits, path_in, text_of
from mj.schema.values import Table, lookup, table_at

_COUNTS = ("inputOther", "inputCacheRead", "inputCacheCreation", "output")


class KimiRecords(Records):
    folders = ("sessions",)
    endings = ("/wire.jsonl",)
    usage_words = re.compile(rb'"usage\.record"|"step\.')
    settings_file = ("config.toml", "toml")
    entry_words = re.compile(rb'"context\.append_|"profile\.bind"')

    def usage(self, record: Table, memory: Table, setup: Setup) -> Iterator[Finding]:
        event = table_at(record, "event")
        if event.get("type") == "step.begin":
            memory |= {"step": label(event.get("uuid")), "last": None}
        elif record.get("type") == "usage.record":
            usage, at = record["usage"], moment(record.get("time"))
            used, alias = counts(usage, *_COUNTS), label(record.get("model"))
            # The record has no id. A fork copies it with its time and its step.
            key = key_of("kimi", memory.get("step"), record.get("agentId"), at, used)
            memory["last"] = [key, at, alias, used, lacks(usage, "inputOther", "output")]
            yield _request(memory["last"], setup)
        elif event.get("type") == "step.end" and memory.get("last"):
            # Only this names the model, where the record has an alias that may since have changed.
            same = counts(table_at(event, "usage"), *_COUNTS) == memory["last"][3]
            if same and (model := label(event.get("model"))):
                yield _request(memory["last"], setup)._replace(model=model, rank=1)

    def conversation_name(self, path: str) -> str:
        conversation, _, agent = path.removesuffix("/wire.jsonl").partition("/agents/")
        name = conversation.rpartition("/")[2]
        return name if agent in ("", "main") else f"{name}.{agent}"

    def entries(self, record: Table, memory: Table) -> Iterator[Entry]:
        if folder := path_in(lookup(record, "environmentDisclosure", "cwd")):
            memory["folder"] = folder
        event, message = table_at(record, "event"), table_at(record, "message")
        at, call = moment(record.get("time")), label(event.get("toolCallId"))
        entry = Entry("assistant", at, "", memory.get("folder", ""), call)
        if message.get("role") in ("user", "assistant"):
            if lookup(message, "origin", "kind") != "injection":
                yield entry._replace(role=message["role"], text=text_of(message["content"]))
        elif event.get("type") == "content.part":
            yield entry._replace(text=text_of([event["part"]]))
        elif event.get("type") == "tool.call":
            tool, arguments = event["name"], table_at(event, "args")
            writes = tool in ("Write", "Edit")
            edits = file_edits(arguments, "path", "old_string", "new_string") if writes else ()
            yield entry._replace(role="tool_call", text=call_text(tool, arguments), edits=edits)
        elif event.get("type") == "tool.result":
            text, failed = text_of(event["result"].get("output")), event["result"].get("isError")
            yield entry._replace(role="tool_result", text=text, succeeded=not failed)


def _request(last: list[Any], setup: Setup) -> Request:
    key, at, alias, used, partial = last
    entry = table_at(setup.settings, "models", alias)
    name = label(entry.get("provider"))
    provider = label(lookup(setup.settings, "providers", name, "base_url")) or name
    model = label(entry.get("model")) or alias
    return Request(key, at, model, provider, Tokens(*used), partial=partial)


RECORDS = KimiRecords()
