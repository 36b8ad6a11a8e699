"""Every value of each harness's records, replaced by each odd one: the good records still count."""

import json
import os
import random
import resource
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from mj.renderers.declared.memory import TOOLS
from tests.memory.support import Refused, home, said, serving, used
from tests.support.paths import MJ
from tests.support.sandbox import write
from tests.support.usage import append, count, event, reply, response

KINDS = ("claude", "codex", "kimi", "opencode")
# As JSON text, since Python cannot write some of them.
ODD = ["null", "true", "-1", "1.5", "1e999", "NaN", "9" * 11, "9" * 30, "9" * 5000, "[]", "{}"]
ODD += ["[1]", '[{"type": []}]', '""', '"\\ud800\\u0000"', '"9999-12-31T23:59:59-23:59"']
ODD += ["[" * 980 + "]" * 980]
NOW = 1799000000000
PATCH = "*** Add File: a.py\n+line\n"


def mutants(value):
    """As JSON text."""
    yield from ODD
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            marked = value.copy()
            marked[key] = "HERE"
            before, after = json.dumps(marked).split('"HERE"')
            yield from (before + text + after for text in mutants(value[key]))


def kimi(kind, **fields):
    return {"type": "context.append_loop_event", "time": NOW, "event": {"type": kind, **fields}}


KIMI_USAGE = {"inputOther": 100, "output": 7}
STEP = {"type": "advisor_message", "model": "m", "output_tokens": 1}
SAMPLES = {
    "claude": [
        reply("m", usage={"iterations": [STEP], "cache_creation": {}}, isSidechain=False),
        {"type": "cost-state", "startTime": 1, "modelUsage": {"m": {"outputTokens": 1}}},
        *used("MultiEdit", file_path="a.py", edits=[{"old_string": "a", "new_string": "b"}]),
    ],
    "codex": [
        event("session_meta", id="t", cwd="/src", model_provider="p", forked_from_id="f"),
        event("turn_context", ordinal=1, model="m", turn_id="u", cwd="/src"),
        response(1, ordinal=2),
        count(1, ordinal=3),
        event("response_item", type="message", role="user", content=[{"text": "x"}]),
        event("response_item", type="custom_tool_call", name="apply_patch", input=PATCH),
        event("event_msg", type="patch_apply_end", success=1, changes={"a": {"move_path": "b"}}),
    ],
    "kimi": [
        {"type": "profile.bind", "environmentDisclosure": {"cwd": "/src"}},
        {"type": "usage.record", "model": "m", "usage": KIMI_USAGE, "time": NOW, "agentId": "1"},
        kimi("step.end", usage=KIMI_USAGE, model="m"),
        kimi("tool.call", name="Write", toolCallId="c", args={"path": "a.py", "content": "x"}),
        kimi("tool.result", toolCallId="c", result={"output": "x"}),
    ],
}


def good(kind, number):
    """A request to the model `good` with 7 tokens of output, and the word `walrus`."""
    if kind == "claude":
        return [reply(f"good-{number}", 7, model="good", sessionId="good"), said("walrus")]
    if kind == "codex":
        message = event("response_item", type="message", role="user", content=[{"text": "walrus"}])
        return [event("turn_context", model="good"), response(9, f"good-{number}"), message]
    spent = {"type": "usage.record", "model": "good", "usage": KIMI_USAGE, "time": NOW + number}
    return [spent, kimi("content.part", part={"text": "walrus"})]


def plant_files(folder, kind):
    lines = [text.encode() for sample in SAMPLES[kind] for text in mutants(sample)]
    lines += [line[: len(line) // 2] for line in lines[::20]]
    inner = "projects" if kind == "claude" else "sessions"
    for number, line in enumerate(lines):
        append(folder / f"{inner}/{number}/wire.jsonl", line + b"\n", *good(kind, number))
    return len(lines)


def plant_database(folder):
    tool = {"type": "tool", "id": "c", "name": "write"}
    tool["state"] = {"status": "completed", "input": {"path": "a.py", "content": "x"}}
    data = {"time": {"created": NOW}, "model": {"id": "m", "providerID": "p"}, "content": [tool]}
    data["tokens"] = {"input": 1, "output": 7, "cache": {"read": 1}}
    usual = ["s", "assistant", 0, NOW, NOW, json.dumps(data)]
    cells = [None, -1, 2**63 - 1, float("inf"), "", "x\0", b"\xff"]
    rows = [[*usual[:5], text] for text in mutants(data)]
    rows += [[*usual[:n], cell, *usual[n + 1 :]] for n in range(6) for cell in cells]
    fine = json.dumps(data | {"model": {"id": "good"}, "content": [{"text": "walrus"}]})
    path = write(folder / ".data/opencode/opencode.db", b"")
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            """create table credential (id);
            create table session_v2 (id, directory, fork_session_id, time_created, time_updated,
              tokens_input, tokens_output, tokens_reasoning, tokens_cache_read, tokens_cache_write);
            create table session_message (session_id, type, seq, time_created, time_updated, data);
            insert into session_v2 (id, directory) values ('s', x'ff');"""
        )
        sessions = [[cell] * 10 for cell in cells]
        database.executemany(f"insert into session_v2 values ({', '.join('?' * 10)})", sessions)
        rows += [["s", "assistant", 1, NOW, NOW, fine]]
        database.executemany("insert into session_message values (?, ?, ?, ?, ?, ?)", rows)
    return path


@pytest.fixture
def staged(box):
    box.config("".join(f'[profiles.{kind}]\nkind = "{kind}"\nmemory = true\n' for kind in KINDS))
    box.apply()
    return {kind: home(box, kind, kind) for kind in KINDS}


def capped_usage(box):
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        with suppress(ValueError):  # macOS has no such limit.
            resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    command = [MJ, "usage", "--json", "--by", "hour"]
    done = subprocess.run(command, env=box.env, preexec_fn=cap, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def output_of_good(report):
    rows = (row for row in report["rows"] if row["model"] == "good")
    return {row["session"]: row["output_tokens"] for row in rows}


def test_a_bad_record_costs_no_good_one(box, staged):
    planted = {kind: plant_files(staged[kind], kind) for kind in SAMPLES} | {"opencode": 1}
    plant_database(staged["opencode"])
    report = capped_usage(box)
    assert output_of_good(report) == {kind: 7 * number for kind, number in planted.items()}
    assert capped_usage(box) == report
    for kind, number in planted.items():
        with serving(box.env, kind, box.cwd) as memory:
            while "ask again" in str(memory.search_sessions().get("warnings")):
                pass
            (last,) = memory.search_sessions(query="walrus", offset=number - 1)["sessions"]
            assert memory.get_session_brief(id=last["id"])["entry_count"]
            assert memory.read_session(id=last["id"])["entries"]


def test_absurd_counts_overflow_no_sum(box, staged):
    costly = (reply(str(n), 10**11 - 1, model="o1-pro") for n in range(200))
    later = (reply(f"late-{n}", 10**11 - 1, model="o1-pro", at=NOW + n * 10**6) for n in range(200))
    append(staged["claude"] / "projects/a.jsonl", *costly, *later, *good("claude", 0))
    assert output_of_good(box.json("usage")) == {"claude": 7}


def test_a_damaged_database_stops_no_report(box, staged):
    append(staged["claude"] / "projects/a.jsonl", *good("claude", 0))
    path, chance = plant_database(staged["opencode"]), random.Random(0)
    whole = path.read_bytes()
    damaged = [
        whole[: len(whole) // 2],
        whole.replace(b"session_v2 (id,", b"session_v2 (,,,"),
    ]
    damaged += [whole.replace(b"walrus", b"\xff" * 6).replace(b"good", b"\xff" * 4)]
    damaged += [whole[:20_000] + chance.randbytes(50_000) + whole[70_000:]]
    with serving(box.env, "opencode", box.cwd) as memory:
        for content in damaged:
            path.write_bytes(content)
            assert output_of_good(capped_usage(box))["claude"] == 7
            assert memory.found("absent") == []


@pytest.mark.parametrize("ending", ["-wal", "-shm", "-journal"])
def test_a_pipe_beside_a_database_holds_nothing_up(box, staged, ending):
    path = plant_database(staged["opencode"])
    os.mkfifo(f"{path}{ending}")
    assert capped_usage(box)["diagnostics"][0]["code"] == "MJ602"


def test_odd_arguments_of_a_tool_are_answered_or_refused_with_a_reason(box, staged):
    append(staged["claude"] / "projects/a.jsonl", said("walrus"))
    usual = {"id": "claude/a", "query": "walrus", "path": "a", "name": "a", "text": "a"}
    odd = [None, -1, 10**30, 1.5, [], "", "\0", '" OR (', "/", "../" * 50, "é" * 499, "a" * 4000]
    with serving(box.env, "claude", box.cwd) as memory:
        for tool in memory.request("tools/list")["tools"]:
            assert tool["name"] in TOOLS
            for name in tool["inputSchema"]["properties"].keys() - {"limit", "this_project"}:
                for value in odd:
                    try:
                        getattr(memory, tool["name"])(**usual | {name: value})
                    except Refused as refusal:
                        reason = str(refusal).partition(tool["name"])[2]
                        assert reason, (tool["name"], name, value)
        assert memory.found("walrus") == ["claude/a"]
