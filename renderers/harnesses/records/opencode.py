"""OpenCode's database of messages."""

import json
import math
import time
from collections.abc import Iterator

from mj.renderers.harnesses.opencode import HARNESS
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
    patch_edits,
    path_in,
    text_of,
)
from mj.schema.values import Table, lookup, table_at

# A fork copies its parent's messages under new ids, and leaves them out of its own totals.
_MESSAGES = """
select m.rowid as number, m.time_updated, session_id, seq,
  s.fork_session_id is not null and m.time_created < s.time_created as inherited,
  case when json_valid(data) then json_extract(data, '$.time', '$.model', '$.tokens') end as facts
from session_message m join session_v2 s on s.id = session_id
where type != 'user' and (m.rowid > :number or m.time_updated >= :since)
"""
_SESSIONS = """
select id as session_id, time_updated, tokens_input as input, tokens_output as output,
  tokens_reasoning as reasoning, tokens_cache_read as read, tokens_cache_write as write
from session_v2
"""
# Two processes need not commit in the order of their clocks.
_OVERLAP_MS = 60_000


def _tokens(used: Table, cache: Table) -> Tokens:
    fresh, output, reasoning = counts(used, "input", "output", "reasoning")
    read, written = counts(cache, "read", "write")
    return Tokens(fresh, read, written, output + reasoning)


class OpenCodeRecords(Records):
    database = HARNESS.login_database
    conversations_query = """
    select session_id as name, max(time_updated) as updated, count(*) as size
    from session_message where typeof(session_id) = 'text' group by session_id
    """
    entries_query = """
    select type, m.time_created, data, directory
    from session_message m join session_v2 s on s.id = session_id
    where session_id = :name and type in ('user', 'assistant') order by seq
    """

    def usage_queries(self, memory: Table) -> list[tuple[str, Table]]:
        seen = {"number": memory.get("number", 0), "since": memory.get("since", 0) - _OVERLAP_MS}
        return [(_SESSIONS, {}), (_MESSAGES, seen)]

    def usage(self, record: Table, memory: Table, setup: Setup) -> Iterator[Finding]:
        conversation = key_of("opencode", record["session_id"])
        if "facts" not in record:
            at = moment(record["time_updated"])
            yield Tally(conversation, conversation, at, "", "", _tokens(record, record))
            return
        memory["number"] = max(memory.get("number", 0), record["number"])
        # A time in the future would hide the changes until then.
        if (moment(record["time_updated"]) or math.inf) <= time.time():
            memory["since"] = max(memory.get("since", 0), record["time_updated"])
        times, model, used = (table_at(part) for part in json.loads(record["facts"]))
        if used:
            tokens = _tokens(used, table_at(used, "cache"))
            yield Request(
                key_of("opencode", times.get("created"), record["seq"], model.get("id"), tokens),
                moment(times.get("created")),
                label(model.get("id")),
                label(model.get("providerID")),
                tokens,
                partial=lacks(used, "input", "output"),
                conversation=None if record["inherited"] else conversation,
            )

    def entries(self, record: Table, memory: Table) -> Iterator[Entry]:
        message, at = json.loads(record["data"]), moment(record["time_created"])
        said = Entry(record["type"], at, "", path_in(record["directory"]))
        for part in message.get("content") or [message]:
            if part.get("type") != "tool":
                yield said._replace(text=text_of([part]))
                continue
            tool, state, used = part["name"], part["state"], said._replace(call=part["id"])
            text, edits = (
                call_text(tool, state.get("input")),
                _edits(tool, table_at(state, "input")),
            )
            yield used._replace(role="tool_call", text=text, edits=edits)
            text = text_of(state.get("content") or lookup(state, "error", "message"))
            succeeded = state.get("status") == "completed"
            yield used._replace(role="tool_result", text=text, succeeded=succeeded)


def _edits(tool: str, arguments: Table) -> Iterator[Edit]:
    if tool in ("write", "edit"):
        yield from file_edits(arguments, "path", "oldString", "newString")
    elif tool in ("patch", "apply_patch"):
        yield from patch_edits(arguments.get("patchText") or "")


RECORDS = OpenCodeRecords()
