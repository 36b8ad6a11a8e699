"""Each way in which a harness's records can make a request count twice, or not at all."""

import json
import sqlite3
import uuid
from compression import zstd
from contextlib import closing

import pytest

from tests.support.sandbox import write
from tests.support.usage import (
    SONNET,
    append,
    column,
    count,
    event,
    jsonl,
    reply,
    response,
    stage,
    total,
    used,
)

FORKED, LATER = "2027-01-02T11:00:00Z", "2027-01-02T12:00:00Z"
MODEL = event("turn_context", model="gpt-5.3-codex")


def responses(number):
    return 60 * number, 40 * number, 0, 7 * number


def thread(name, at="2027-01-02T09:00:00Z", **more):
    return event("session_meta", at, id=name, **more)


@pytest.fixture
def codex(box):
    (home,) = stage(box, work="codex")
    return lambda name, *records, folder="sessions/2027/01/02": append(
        home / folder / f"rollout-{name}.jsonl", *records
    )


@pytest.fixture
def claude(box):
    (home,) = stage(box, work="claude")
    return lambda name, *records: append(home / f"projects/-src/{name}.jsonl", *records)


def test_codex_input_loses_its_cached_part_and_output_keeps_its_reasoning(box, codex):
    usage = used() | {"cache_write_input_tokens": 10, "reasoning_output_tokens": 3}
    codex("a", MODEL, event("token_usage_record", response_id="r", usage=usage))
    assert total(box) == (50, 40, 10, 7)


def test_codex_total_counts_only_when_it_moves(box, codex):
    empty = event("event_msg", type="token_count", info=None)
    codex("a", thread("a"), MODEL, empty, count(1), count(1))
    assert total(box) == responses(1)
    codex("a", event("turn_context", turn_id=str(uuid.uuid4())), count(1, LATER), count(2, LATER))
    assert total(box) == responses(2)


def test_codex_totals_alone_count_by_their_difference(box, codex):
    infos = ({"total_token_usage": used(times)} for times in (1, 3))
    codex("a", *(event("event_msg", type="token_count", info=info) for info in infos))
    assert total(box) == responses(3)


@pytest.mark.parametrize("record_first", [True, False])
def test_codex_never_adds_its_two_kinds_of_record(box, codex, record_first):
    for nth in (1, 2):
        pair = [response(nth), count(nth)][:: 1 if record_first else -1]
        for record in pair:
            codex("a", record)
            assert total(box)[3] in (7 * nth, 7 * (nth - 1))
        assert total(box) == responses(nth)


def test_codex_rollout_that_a_newer_version_resumed_has_both_parts(box, codex):
    codex("a", thread("a"), count(1), count(2), response(3), count(3))
    assert total(box) == responses(3)


def test_codex_response_counts_once_even_where_all_have_one_id(box, codex):
    codex("a", response(1, "same"), response(1, "same"), response(2, "same"))
    codex("b", response(1, "same", turn="u2"))
    assert total(box) == responses(3)


def test_codex_lines_below_a_sub_agents_ordinal_are_its_parents(box, codex):
    meta = thread("b", FORKED, parent_thread_id="a", subagent_history_start_ordinal=5)
    replayed = thread("a"), count(1, FORKED, 2), response(2, at=FORKED, ordinal=3)
    codex("b", meta, *replayed, count(2, FORKED, 4), count(3, LATER, 6))
    assert total(box) == responses(1)


@pytest.mark.parametrize("order", ["abc", "cba"])
@pytest.mark.parametrize("link", ["forked_from_id", "parent_thread_id"])
def test_codex_replay_is_the_prefix_that_matches_the_parent(box, codex, order, link):
    last = "2027-01-02T13:00:00Z"
    files = {
        # The parent goes on after the fork, and honestly reaches the total that its child has.
        "a": [thread("a"), count(1), count(2), count(3, LATER)],
        "b": [thread("b", FORKED, **{link: "a"}), thread("a"), count(1, FORKED), count(2, FORKED)],
        "c": [thread("c", last, **{link: "b"}), *(count(nth, last) for nth in (1, 2, 3, 4))],
    }
    files["b"].append(count(3, LATER))
    for name in order:
        codex(name, *files[name])
        box.mj("usage")
    assert total(box) == responses(5)


def test_codex_replay_of_either_kind_counts_once_beside_a_newer_parent(box, codex):
    codex("a", thread("a"), response(1), count(1))
    codex("b", thread("b", FORKED, forked_from_id="a"), count(1, FORKED), response(2, at=LATER))
    codex("c", thread("c", FORKED, forked_from_id="a"), response(1, at=FORKED), count(1, FORKED))
    assert total(box) == responses(2)


def test_codex_replays_count_once_when_the_parent_is_gone(box, codex):
    turn = event("turn_context", turn_id=str(uuid.uuid4()))
    for name in "bcd":
        codex(name, thread(name, FORKED, forked_from_id="a"), turn, count(1, FORKED))
    assert total(box) == responses(1)


def test_codex_siblings_with_equal_totals_both_count(box, codex):
    codex("a", thread("a"), count(1))
    for name in "bc":
        meta, turn = thread(name, FORKED, forked_from_id="a"), event("turn_context", turn_id="1")
        codex(name, meta, count(1, FORKED), turn, count(2, LATER))
    assert total(box) == responses(3)


def test_codex_rollout_that_is_live_and_archived_counts_once(box, codex):
    codex("a", thread("a"), count(1), folder="archived_sessions")
    live = codex("a", thread("a"), count(1), count(2))
    assert total(box) == responses(2)
    live.replace(codex("a", count(2), folder="archived_sessions"))
    codex("a", count(3), folder="archived_sessions")
    assert total(box) == responses(3)


def test_codex_compressed_rollout_counts_once_and_a_damaged_one_is_named(box, codex):
    plain = codex("a", thread("a"), count(1), count(2))
    write(plain.with_suffix(".jsonl.zst"), zstd.compress(plain.read_bytes()))
    only = write(plain.with_name("rollout-b.jsonl.zst"), zstd.compress(jsonl(response(1))))
    assert total(box) == responses(3)
    append(only, zstd.compress(jsonl(response(2))))
    assert total(box) == responses(4)
    write(only, only.read_bytes()[:-5])
    (warning,) = box.json("usage")["diagnostics"]
    assert (warning["file"], "damaged" in warning["cause"]) == (str(only), True)


def test_codex_model_is_the_latest_named_and_an_alias_or_none_is_unpriced(box, codex):
    alias = event("turn_context", model="codex-auto-review")
    codex("a", count(1), MODEL, count(2), alias, count(3))
    unpriced = {"unknown": True, "gpt-5.3-codex": False, "codex-auto-review": True}
    assert column(box, "unpriced") == unpriced


def test_claude_reply_over_several_lines_has_its_largest_output(box, claude):
    claude("a", reply("m", 1, message={"stop_reason": None}))
    assert column(box, "partial") == {SONNET: True}
    claude("a", reply("m", 30, message={"stop_reason": "end_turn"}), reply("m", 2))
    assert (total(box), column(box, "partial")) == ((100, 0, 0, 30), {SONNET: False})


def test_claude_reply_is_known_by_its_id_alone_and_not_from_a_side_chain(box, claude):
    replay = reply("m", 99, requestId="other", isSidechain=True, usage={"input_tokens": 5000})
    claude("a/subagents/agent-btw", replay)
    claude("a", reply("m", requestId="first"), reply("m"), reply("n"))
    claude("a/subagents/agent-more", replay)
    assert total(box) == (200, 0, 0, 20)


def test_claude_history_copied_into_a_fork_counts_once(box, claude):
    claude("a", reply("m"))
    claude("b", reply("m", sessionId="s2"), reply("n", sessionId="s2"))
    assert total(box) == (200, 0, 0, 20)


def test_claude_sub_agents_count_at_any_depth_but_their_journal_does_not(box, claude):
    claude("a/subagents/agent-1", reply("m", isSidechain=True))
    claude("a/subagents/workflows/run/agent-2", reply("n", isSidechain=True))
    claude("a/subagents/workflows/run/journal", reply("o"))
    claude("a", {"type": "user", "toolUseResult": {"usage": {"output_tokens": 20}}})
    assert total(box) == (200, 0, 0, 20)


def test_claude_advisor_is_added_under_its_own_model_and_a_synthetic_reply_is_not(box, claude):
    advisor = {"type": "advisor_message", "model": "claude-opus-4-6", "output_tokens": 3}
    line = reply("m", usage={"iterations": [{"type": "message", "output_tokens": 10}, advisor]})
    claude("a", line, line, reply("n", model="<synthetic>"))
    assert column(box, "output_tokens") == {SONNET: 10, "claude-opus-4-6": 3}


def tally(replies, session="s1", model=SONNET):
    totals = {model: {"inputTokens": 100 * replies, "outputTokens": 10 * replies}}
    return {"type": "cost-state", "sessionId": session, "startTime": 1, "modelUsage": totals}


@pytest.mark.parametrize("spelling", [SONNET, f"{SONNET}[1m]", "sonnet"])
def test_claude_own_totals_add_only_the_calls_that_have_no_line(box, claude, spelling):
    claude("a", reply("m"), tally(1, model=spelling))
    assert total(box) == (100, 0, 0, 10)
    claude("a", tally(3, model=spelling))
    assert total(box) == (300, 0, 0, 30)
    claude("a/subagents/agent-1", reply("n", isSidechain=True))
    assert total(box) == (300, 0, 0, 30)
    fork = [reply(name, sessionId="s2") for name in "mo"]
    claude("b", *fork, tally(4, "s2", spelling))
    assert total(box) == (400, 0, 0, 40)


def test_kimi_counts_each_record_once_and_names_the_model_behind_an_alias(box):
    (home,) = stage(box, work="kimi")
    write(home / "config.toml", '[models.fast]\nprovider = "p"\nmodel = "kimi-k3"\n')
    usage = {"inputOther": 100, "inputCacheRead": 40, "inputCacheCreation": 5, "output": 7}
    record = {"type": "usage.record", "model": "fast", "usage": usage, "time": 1799000000000}
    begin, end = (
        {"type": "context.append_loop_event", "event": {"type": f"step.{edge}", **more}}
        for edge, more in (("begin", {"uuid": "1"}), ("end", {"usage": usage, "model": "older"}))
    )
    compaction = record | {"usageScope": "session", "time": 1799000001000}
    for name in ("first", "fork"):
        append(home / f"sessions/wd/{name}/agents/main/wire.jsonl", begin, record, end, compaction)
    append(home / "sessions/wd/first/agents/1/wire.jsonl", record | {"agentId": "1"})
    assert column(box, "output_tokens") == {"older": 7, "kimi-k3": 14}
    assert total(box) == (300, 120, 15, 21)


def test_opencode_message_counts_once_it_has_ended_and_stays_when_it_is_reverted(box):
    (home,) = stage(box, work="opencode")
    started = {"time": {"created": 1799000000000}, "model": {"id": "glm-5.3", "providerID": "zai"}}
    ended = started | {"tokens": {"input": 1000, "output": 0}}
    counters = ("input", "output", "reasoning", "cache_read", "cache_write")
    with closing(sqlite3.connect(write(home / ".data/opencode/opencode.db", b""))) as database:
        database.executescript(
            f"""pragma journal_mode = wal;
            create table credential (id);
            create table session_v2 (id, fork_session_id, time_created, time_updated,
              {", ".join(f"tokens_{name}" for name in counters)});
            create table session_message (session_id, type, seq, time_created, time_updated, data);
            insert into session_v2 (id) values ('s');
            insert into session_message values ('s', 'assistant', 1, 1, 1, '{json.dumps(started)}');
            """
        )
        assert column(box, "cost_usd") == {}
        for change in (
            f"update session_message set time_updated = 2, data = '{json.dumps(ended)}'",
            "update session_v2 set tokens_input = 1000",
            "delete from session_message",
            "insert into session_message values ('s', 'assistant', 2, 3, 3, 'torn')",
        ):
            database.executescript(change)
            assert column(box, "cost_usd") == {"glm-5.3": 0.0014}
        assert "MJ602" in box.mj("usage").stderr


def test_opencode_database_that_cannot_be_read_is_named_and_not_quoted(box):
    (home,) = stage(box, work="opencode")
    path = write(home / ".data/opencode/opencode.db", b"")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "create table credential (id); create view session_v2 as select * from canary"
        )
    done = box.mj("usage")
    assert str(path) in done.stderr
    assert "canary" not in done.stderr
