"""Searching and reading conversations."""

import json
from compression import zstd

import pytest

from mj.reconciler.project import Project
from mj.workflows.seats.memory import history, indexing
from mj.workflows.seats.memory.caller import Caller
from tests.memory.support import Refused, converse, home, said, serving, used
from tests.support.sandbox import write
from tests.support.usage import append, event, jsonl


def test_search_ranks_conversations_and_lists_the_latest(box, memory):
    converse(
        box, "work", "a", "Fix the flaky retry test", said("Retries now back off", "assistant")
    )
    converse(box, "work", "b", said("Retry", at="2027-01-03T00:00:00Z", cwd=f"{box.cwd}/lib"))
    converse(box, "work", "c", said("Un café, 修复登录错误", cwd=f"{box.cwd}-other"))
    assert memory.found("retry") == ["work/b", "work/a"]
    assert memory.found()[0] == "work/b"
    assert memory.found("retry flaky") == ["work/a"]
    assert memory.found("retry", this_project=True) == memory.found(this_project=True) == ["work/b"]
    assert memory.found("CAFE") == memory.found("登录") == ["work/c"]
    loose = memory.search_sessions(query="flaky walrus")
    assert (loose["matched"], len(loose["sessions"])) == ("some words", 1)
    assert [e["entry"] for e in memory.search_session(id="work/a", query="retry")["entries"]] == [
        1,
        2,
    ]
    brief = memory.get_session_brief(id="work/a")
    assert (brief["title"], brief["entry_count"]) == ("Fix the flaky retry test", 2)
    assert brief["last_reply"]["text"] == "Retries now back off"


def test_query_is_text(box, memory):
    converse(box, "work", "a", "cats NOT dogs, see text:near(x) in src/app.py")
    converse(box, "work", "b", "cats")
    for query in ("cats NOT dogs", 'dogs"', "text:near(x", "src/app.py", "-dogs ^ *", "dogs\0"):
        assert memory.found(query) == ["work/a"], query
    for query in ("ca*", '"', "'; drop table entries; --"):
        assert memory.found(query) == [], query


def test_pages_are_bounded_and_add_up_to_the_whole(box, memory):
    texts = ['word "é"\n\x01' * 3000, *(f"word {n} " * 90 for n in range(60))]
    converse(box, "work", "long", *texts)
    for number in range(45):
        converse(box, "work", f"c{number}", "word " * 200)
    read = list(memory.pages("read_session", id="work/long"))
    joined = {}
    for entry in (entry for page in read for entry in page["entries"]):
        joined[entry["entry"]] = joined.get(entry["entry"], "") + entry["text"]
    assert list(joined.values()) == texts
    found = list(memory.pages("search_sessions", query="word", limit=100))
    names = [row["id"] for page in found for row in page["sessions"]]
    assert len(names) == len(set(names)) == 46
    hits = list(memory.pages("search_session", id="work/long", query="word", limit=100))
    assert [entry["entry"] for page in hits for entry in page["entries"]] == list(range(1, 62))
    assert max(len(json.dumps(page, ensure_ascii=False)) for page in read + found + hits) < 8500
    with pytest.raises(Refused, match="limit"):
        memory.search_sessions(limit=0)


def test_index_follows_records_that_grow_change_and_go(box, memory):
    path = converse(box, "work", "a", "first")
    half = jsonl(said("second"))
    append(path, b'{"message" broken\n', b'["message"]\n', said([5]), said("\ud83d odd"), half[:-9])
    assert (memory.found("odd"), memory.found("second")) == (["work/a"], [])
    append(path, half[-9:])
    texts = [entry["text"] for entry in memory.read_session(id="work/a")["entries"]]
    assert texts == ["first", "? odd", "second"]
    path.write_bytes(jsonl(said("third")))
    assert (memory.found("first"), memory.found("third")) == ([], ["work/a"])
    path.unlink()
    assert memory.found("third") == []


def test_only_what_is_new_is_read_and_a_long_history_takes_turns(box, memory, monkeypatch):
    path = converse(box, "work", "a", "one", "two")
    caller = Caller.of(Project.open(None, box.env), {"MJ_SESSION_ID": "work"}, box.cwd)
    parse, parsed = indexing.parse, []
    monkeypatch.setattr(indexing, "parse", lambda line: parsed.append(line) or parse(line))
    with monkeypatch.context() as hurried:
        hurried.setattr(indexing, "SECONDS", 0)
        with history.opened(caller) as (_, warnings):
            assert "not indexed yet" in warnings[0]
    assert memory.found("two") == ["work/a"]
    append(path, said("three"))
    with history.opened(caller) as (_, warnings):
        assert (warnings, parsed) == ([], [jsonl(said("three"))])


def test_damaged_index_is_rebuilt(box, memory):
    converse(box, "work", "a", "walrus")
    index = write(box.data / "default/memory.sqlite3", "no database " * 100, 0o644)
    assert memory.found("walrus") == ["work/a"]
    assert index.stat().st_mode & 0o777 == 0o600


def test_old_codex_rollout_keeps_its_id_when_archived_and_compressed(box):
    box.config('[profiles.work]\nkind = "codex"\nmemory = true')
    box.apply()
    patch = "*** Begin Patch\n*** Update File: {}\n@@\n-a\n+b\n*** End Patch"
    texts = ("# AGENTS.md instructions for /src", "<environment_context>", "walrus")
    records = [
        event("session_meta", cwd="/src"),
        *(
            event("response_item", type="message", role="user", content=[{"text": t}])
            for t in texts
        ),
    ]
    for name, output in (("bad.py", "failed"), ("a.py", "Success. Updated the following files:")):
        records += [
            event(
                "response_item",
                type="custom_tool_call",
                name="apply_patch",
                call_id="c",
                input=patch.format(name),
            ),
            event("response_item", type="custom_tool_call_output", call_id="c", output=output),
        ]
    thread, root = "01a2dfe5-52de-7c02-81fb-2d41e83f7a6e", home(box, "work", "codex")
    path = append(root / f"sessions/rollout-2027-{thread}.jsonl", *records)
    with serving(box.env, "work", box.cwd) as memory:
        before = memory.get_session_brief(id=f"work/{thread}")
        assert (before["title"], before["first_files"]) == ("walrus", ["/src/a.py"])
        packed = zstd.compress(path.read_bytes())
        archived = write(root / f"archived_sessions/{path.name}.zst", packed)
        path.unlink()
        assert memory.get_session_brief(id=f"work/{thread}") == before
        archived.write_bytes(b"damaged")
        assert "cannot be read" in memory.search_sessions()["warnings"][0]


def test_long_output_of_a_tool_says_that_it_was_cut(box, memory):
    converse(box, "work", "a", *used("Bash", "log line\n" * 9000, command="make"))
    *_, last = memory.pages("read_session", id="work/a")
    assert last["entries"][-1]["text"].endswith("more characters were not indexed]")
