"""Claude Code's transcripts."""

import re
from collections.abc import Iterator
from functools import lru_cache

from mj.renderers.harnesses.records.base import (
    Finding,
    Records,
    Request,
    Setup,
    Tally,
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
    call_text,
    file_edits,
    path_in,
    text_of,
)
from mj.schema.values import Table, lookup, table_at

_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_TOTALS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_URL = "ANTHROPIC_BASE_URL"


def _tokens(usage: Table) -> Tokens:
    for_an_hour = counts(table_at(usage, "cache_creation"), "ephemeral_1h_input_tokens")
    return Tokens(*counts(usage, *_COUNTS, "output_tokens"), *for_an_hour)


@lru_cache(16)
def _conversation(name: str | None) -> int:
    return key_of("claude", name)


class ClaudeRecords(Records):
    folders = ("projects",)
    usage_words = re.compile(b'"usage"|"modelUsage"')
    settings_file = ("settings.json", "json")
    entry_words = re.compile(b'"message"')

    def holds_conversation(self, path: str) -> bool:
        return super().holds_conversation(path) and not path.endswith("/journal.jsonl")

    def usage(self, record: Table, memory: Table, setup: Setup) -> Iterator[Finding]:
        provider = label(lookup(setup.settings, "env", _URL) or setup.variables.get(_URL))
        conversation = _conversation(label(record.get("sessionId")) or None)
        if record.get("type") == "assistant":
            memory["at"] = moment(record.get("timestamp"))
            yield from _reply(record, memory["at"], provider, conversation)
        elif record.get("type") == "cost-state":
            # A fork goes on from its parent's totals, and keeps its start time.
            family = key_of("claude", record.get("startTime") or conversation)
            for name, used in table_at(record, "modelUsage").items():
                tokens = Tokens(*counts(used, *_TOTALS, "cacheCreationEphemeral1hInputTokens"))
                model = label(name).removesuffix("[1m]")
                yield Tally(conversation, family, memory.get("at"), model, provider, tokens)

    def entries(self, record: Table, memory: Table) -> Iterator[Entry]:
        role = record.get("type")
        if role not in ("user", "assistant") or record.get("isMeta"):
            return
        content = record["message"].get("content")
        said = Entry(role, moment(record.get("timestamp")), "", path_in(record.get("cwd")))
        for part in content if isinstance(content, list) else [{"text": content}]:
            if part.get("type") == "tool_use":
                text, edits = call_text(part["name"], part["input"]), _edits(part)
                yield said._replace(role="tool_call", text=text, call=part["id"], edits=edits)
            elif part.get("type") == "tool_result":
                yield said._replace(
                    role="tool_result",
                    text=text_of(part.get("content")),
                    call=part["tool_use_id"],
                    succeeded=not part.get("is_error"),
                )
            elif not (text := text_of([part])).startswith("<system-reminder>"):
                yield said._replace(text=text)


def _edits(call: Table) -> Iterator[Edit]:
    arguments = call["input"]
    if call["name"] == "NotebookEdit":
        yield from file_edits(arguments, "notebook_path", "", "new_source")
    elif call["name"] in ("Write", "Edit", "MultiEdit"):
        for step in arguments.get("edits") or [arguments]:
            named = step | {"file_path": arguments.get("file_path")}
            yield from file_edits(named, "file_path", "old_string", "new_string")


def _reply(record: Table, at: float | None, provider: str, conversation: int) -> Iterator[Request]:
    message = record["message"]
    usage, model = message.get("usage"), label(message.get("model"))
    if not usage or model == "<synthetic>":
        return
    # Not with `requestId`, which may be missing, and differs in a replay.
    key = key_of("claude", message.get("id") or record["uuid"])
    reply = Request(
        key,
        at,
        model,
        provider,
        _tokens(usage),
        rank=not record.get("isSidechain"),
        # A line written while the reply streamed has a null reason, and too little output.
        partial=lacks(usage, "input_tokens", "output_tokens")
        or message.get("stop_reason", "") is None,
        conversation=conversation,
    )
    yield reply
    for number, step in enumerate(usage.get("iterations") or ()):
        if step.get("type") == "advisor_message":
            advisor, tokens = label(step.get("model")), _tokens(step)
            yield reply._replace(key=key_of(key, number), model=advisor, tokens=tokens)


RECORDS = ClaudeRecords()
