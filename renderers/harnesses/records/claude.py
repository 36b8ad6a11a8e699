"""Claude Code's transcripts."""

from collections.abc import Iterator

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
from mj.schema.values import Table, lookup, table_at

_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_TOTALS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_URL = "ANTHROPIC_BASE_URL"


def _tokens(usage: Table) -> Tokens:
    for_an_hour = counts(table_at(usage, "cache_creation"), "ephemeral_1h_input_tokens")
    return Tokens(*counts(usage, *_COUNTS, "output_tokens"), *for_an_hour)


class ClaudeRecords(Records):
    folders = ("projects",)
    usage_words = (b'"usage"', b'"modelUsage"')
    settings_file = ("settings.json", "json")

    def holds_conversation(self, path: str) -> bool:
        return super().holds_conversation(path) and not path.endswith("/journal.jsonl")

    def usage(self, record: Table, memory: Table, setup: Setup) -> Iterator[Finding]:
        provider = label(lookup(setup.settings, "env", _URL) or setup.variables.get(_URL))
        conversation = key_of("claude", record.get("sessionId"))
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
