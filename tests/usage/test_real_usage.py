"""`mj usage` equals what the mock told the real harnesses, request for request."""

import json

import pytest
import tomlkit

from mj.schema.values import lookup
from tests.support.agents import only_staged
from tests.support.provider import _chat_reply, _messages_reply, responses_reply
from tests.support.usage import tokens

pytestmark = [pytest.mark.harnesses, only_staged]

EXEC = ("exec", "--skip-git-repo-check")


class Meter:
    """Has the mock report other counts for each request, and adds them up."""

    def __init__(self, provider):
        self.requests, self.told = 0, []
        provider.routes |= {
            "/responses": self.responses,
            "/messages": self.messages,
            "/chat/completions": self.chat,
        }

    def next(self, cache_write=0):
        self.requests += 1
        self.told.append(used := (100 + self.requests, 40 + self.requests, cache_write, 9))
        return used

    @property
    def total(self):
        return tuple(map(sum, zip(*self.told, strict=True)))

    def with_usage(self, reply, old, new):
        status, body, *headers = reply
        text = body if isinstance(body, str) else json.dumps(body)
        assert json.dumps(old) in text
        return status, text.replace(json.dumps(old), json.dumps(new)), *headers

    def openai(self, reply, first, second):
        fresh, cached, _, output = self.next()
        usage = {
            first: fresh + cached,
            f"{first}_details": {"cached_tokens": cached},
            second: output,
            f"{second}_details": {"reasoning_tokens": 2},
            "total_tokens": fresh + cached + output,
        }
        return self.with_usage(reply, {first: 100, second: 7, "total_tokens": 107}, usage)

    def responses(self, request):
        return self.openai(responses_reply(), "input_tokens", "output_tokens")

    def chat(self, request):
        return self.openai(_chat_reply(request["body"]), "prompt_tokens", "completion_tokens")

    def messages(self, request):
        names = ("input", "cache_read_input", "cache_creation_input", "output")
        usage = {f"{name}_tokens": n for name, n in zip(names, self.next(5), strict=True)}
        plain = {"input_tokens": 100, "output_tokens": 7}
        return self.with_usage(_messages_reply(request["body"]), plain, usage)


@pytest.fixture
def meter(provider):
    return Meter(provider)


def run(box, meter, *args, session="work", **options):
    """Run the harness, and check the totals. Returns the rows."""
    box.mj("run", session, "--", *args, **options)
    report = box.json("usage")
    assert (tokens(report["total"]), report["diagnostics"]) == (meter.total, [])
    return report["rows"]


def test_codex_through_a_resume_and_a_fork(box, codex, meter):
    codex.turn()
    run(box, meter, *EXEC, "resume", "--last", "again")
    thread = next(box.staged("work").glob("sessions/**/*.jsonl")).stem[-36:]
    (row,) = run(box, meter, *EXEC, "fork", thread, "aside")
    assert meter.requests == 3
    assert (row["session"], row["model"], row["cost_usd"]) == ("work", "mock-model", None)


def test_claude_through_a_resume_a_fork_and_a_compaction(box, claude, meter):
    claude.turn()
    run(box, meter, "-p", "--continue", "again")
    (row,) = run(box, meter, "-p", "--continue", "--fork-session", "aside")
    (own,) = {
        record["totalCostUSD"]
        for path in box.staged("work").glob("projects/*/*.jsonl")
        for record in map(json.loads, path.read_text().splitlines())
        if record["type"] == "cost-state"
        and lookup(record, "modelUsage", row["model"], "outputTokens") == row["output_tokens"]
    }
    assert (row["cost_usd"], row["partial"]) == (pytest.approx(own), False)
    run(box, meter, "-p", "--continue", "/compact")
    assert meter.requests > 3


def test_claude_with_a_sub_agent_and_a_cleared_conversation(box, claude, meter):
    claude.turn()
    task = {"description": "Look", "prompt": "Look around.", "subagent_type": "general-purpose"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "Agent", "input": {}}
    changes = {
        '{"type": "text", "text": ""}': json.dumps(call),
        '{"type": "text_delta", "text": "MOCK_OK"}': json.dumps(
            {"type": "input_json_delta", "partial_json": json.dumps(task)}
        ),
        "end_turn": "tool_use",
    }

    def delegate_once(request):
        status, text, *headers = meter.messages(request)
        while changes:
            text = text.replace(*changes.popitem())
        return status, text, *headers

    claude.provider.routes["/messages"] = delegate_once
    run(box, meter, "-p", "--continue", "delegate")
    assert list(box.staged("work").glob("projects/*/*/subagents/*.jsonl"))
    said = [
        json.dumps({"type": "user", "message": {"role": "user", "content": text}}) + "\n"
        for text in ("one", "/clear", "two")
    ]
    streams = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    run(box, meter, "-p", *streams, stdin="".join(said))


def test_kimi_through_a_resume_and_a_fork(box, kimi, meter):
    kimi.turn()
    run(box, meter, "--continue", "-p", "again")
    run(box, meter, "fork", "--yes")
    assert len(list(box.staged("work").glob("sessions/**/wire.jsonl"))) == 2
    (row,) = run(box, meter, "--continue", "-p", "aside")
    assert (meter.requests, row["model"]) == (3, "mock-model")


def test_opencode_through_a_resume_and_a_fork(box, opencode, meter):
    opencode.turn()
    run(box, meter, "run", "--standalone", "--continue", "again")
    rows = run(box, meter, "run", "--standalone", "--continue", "--fork", "aside")
    # The request for a title is in OpenCode's totals, but has no record that names its model.
    assert {row["model"]: row["output_tokens"] for row in rows} == {"mock-model": 27, "unknown": 9}


@pytest.mark.parametrize(
    ("kind", "resume"),
    [("codex", (*EXEC, "resume", "--last")), ("claude", ("-p", "--continue"))],
    ids=["codex", "claude"],
)
def test_conversation_that_moves_to_another_session_counts_once(
    request, box, staged, meter, kind, resume
):
    agent = request.getfixturevalue(kind)
    agent.turn()
    config = {"profiles": {"work": agent.profile}, "sessions": {"next": {"profile": "work"}}}
    box.config(tomlkit.dumps(config))
    box.apply()
    box.mj("export", "work")
    box.mj("import", "next")
    rows = run(box, meter, *resume, "again", session="next")
    assert {row["session"]: tokens(row) for row in rows} == dict(
        zip(("work", "next"), meter.told, strict=True)
    )
