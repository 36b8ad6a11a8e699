"""Sessions coming and going: new, close, retire, history, gc, import and export."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.batch import CHATGPT_LOGIN, Batch, fill, load, tree
from tests.support.paths import MJ
from tests.support.sandbox import write

EXTRA = '[sessions.extra]\nprofile = "work"\n'


@pytest.fixture
def batch(box):
    batch = Batch(box)
    batch.add("work", "codex", home={"AGENTS.md": "hi", "auth.json": CHATGPT_LOGIN})
    return batch


def home_of(box, session):
    return box.data / "default/homes" / session / "codex"


@contextmanager
def running(box, session):
    command = [MJ, "exec", session, "--", "sh", "-c", "echo; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=box.env, cwd=box.cwd, **pipes) as process:
        assert process.stdout.readline() == b"\n"
        yield


def test_new_session_lasts_until_it_is_closed(box, batch):
    assert box.mj("new").stdout == "work-1\n"
    assert (home_of(box, "work-1") / "AGENTS.md").read_text() == "hi"
    assert batch.apply().actions == {"work": "create", "work-1": "none"}
    assert box.mj("close", "work-1").stdout.endswith("1 retired.\n")
    states = {row["id"]: row["state"] for row in box.json("status", "--all")["sessions"]}
    assert states == {"work": "in sync", "work-1": "retired"}
    assert box.json("new", "--profile", "work")["home"] == str(home_of(box, "work-2"))


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ("new WORK", "MJ107"),
        ("new ../up", "MJ104"),
        ("new --profile wrok", "MJ106"),
        ("new --target docker", "MJ509"),
        ("close work", "MJ508"),
        ("close absent", "MJ106"),
        ("import work", "MJ106"),
    ],
)
def test_refused_command_makes_no_home(box, batch, args, code):
    assert [found["code"] for found in box.json(*args.split(), status=1)["diagnostics"]] == [code]
    assert not (box.data / "default/homes").exists()


def test_retired_session_comes_back_with_its_conversations(box, batch):
    box.config(batch.text + EXTRA)
    batch.apply()
    talk = write(home_of(box, "extra") / "sessions/a.jsonl", "talk")
    box.config(batch.text + EXTRA + "cuont = 1")
    assert batch.apply(status=1).actions["extra"] == "blocked"
    box.config(batch.text)
    assert batch.apply().actions == {"work": "none", "extra": "retire"}
    assert "auth.json" not in tree(home_of(box, "extra"))
    assert "has left the config" in box.mj("exec", "extra", "--", "true", status=1).stderr
    box.config(batch.text + EXTRA)
    assert batch.apply().actions == {"work": "none", "extra": "create"}
    assert (talk.read_text(), load(home_of(box, "extra") / "auth.json")) == ("talk", CHATGPT_LOGIN)


def test_disabled_profile_and_empty_config_leave_the_home_as_it_is(box, batch):
    before = tree(batch.apply().staged("work"))
    write(batch.homes["work"] / "AGENTS.md", "changed")
    batch.declare("enabled = false")
    assert batch.apply(status=0).actions == {"work": "skipped"}
    box.config("")
    box.apply(status=1)
    assert tree(batch.staged("work")) == before


def test_running_session_is_neither_retired_nor_deleted(box, batch):
    box.mj("new", "extra")
    with running(box, "extra"):
        box.mj("close", "extra")
        assert "is in use" in box.mj("gc", "--all", "--yes", status=1).stderr
        assert load(home_of(box, "extra") / "auth.json") == CHATGPT_LOGIN
    batch.apply()
    assert [row["id"] for row in box.json("gc", "--yes")["deleted"]] == ["extra"]


def test_history_names_changes_and_their_commit(box, batch):
    assert box.mj("history").stdout == "Nothing has been applied.\n"
    git = ("git", "-C", box.repo, "-c", "user.name=work", "-c", "user.email=work@example.test")
    for args in ("init", "add .", "commit -m first"):
        box.run(*git, *args.split())
    commit = box.run(*git, "rev-parse", "HEAD").stdout.strip()
    batch.apply()
    batch.apply()
    batch.declare('settings.effort = "made-up-value"')
    batch.apply()
    newest, oldest = box.json("history")["history"]
    assert (newest["git_commit"], oldest["git_commit"]) == (f"{commit}-dirty", commit)
    assert newest["sessions"][0]["changes"][0]["keys"] == ["effort"]
    assert "made-up-value" not in str(newest)
    assert box.mj("history", "-n", "1", "work").stdout.splitlines() == [
        f"{newest['at']}  mj apply  from {commit[:12]} with uncommitted changes",
        "  update work",
        "      create config.toml",
    ]


def test_gc_shows_retired_homes_and_deletes_only_those_after_a_yes(box, batch):
    box.config(batch.text + EXTRA)
    batch.apply()
    write(home_of(box, "extra") / "sessions/a.jsonl", "x" * 2_000_000)
    (home_of(box, "extra") / "link").symlink_to(batch.homes["work"])
    box.config(batch.text)
    batch.apply()
    assert box.mj("gc", status=1).stdout.splitlines()[0].split() == [
        "2.0",
        "MB",
        str(home_of(box, "extra")),
    ]
    assert box.mj("gc", "--yes").stdout.endswith("Deleted 1 home, 2.0 MB.\n")
    assert [path.name for path in (box.data / "default/homes").iterdir()] == ["work"]
    assert (batch.homes["work"] / "AGENTS.md").exists()


def test_gc_all_sends_a_rotated_login_home_first(box, batch):
    rotated = CHATGPT_LOGIN | {"tokens": CHATGPT_LOGIN["tokens"] | {"refresh_token": "refresh-2"}}
    write(batch.apply().staged("work") / "auth.json", rotated)
    box.mj("gc", "--all", "--yes")
    assert load(batch.homes["work"] / "auth.json") == rotated
    assert not batch.staged("work").exists()
    assert load(batch.apply(status=0).staged("work") / "auth.json") == rotated


def test_gc_keeps_the_only_copy_of_another_accounts_login(box, batch):
    tokens = {"access_token": "a", "refresh_token": "r", "account_id": "other"}
    path = write(batch.apply().staged("work") / "auth.json", CHATGPT_LOGIN | {"tokens": tokens})
    assert "mj login --keep" in box.mj("gc", "--all", "--yes", status=1).stderr
    assert load(path)["tokens"] == tokens
    assert load(batch.homes["work"] / "auth.json") == CHATGPT_LOGIN


@pytest.mark.parametrize(("kind", "folder"), [("codex", "sessions/01"), ("claude", "projects/p")])
def test_conversations_travel_both_ways_and_lose_no_line(box, kind, folder):
    batch = Batch(box)
    talks = {f"{folder}/{name}.jsonl": "1\n" for name in ("continued", "forked")}
    own = batch.add("work", kind, home=talks | {"history.jsonl": "old\n"})
    staged = batch.apply().staged("work")
    assert box.json("import", "work")["copied"] == 2
    fill(staged / folder, {"continued.jsonl": "1\n2\n", "forked.jsonl": "1\na\n", "new.jsonl": "n"})
    write(staged / "history.jsonl", "old\nnew\n")
    write(own / folder / "forked.jsonl", "1\nb\n")
    (staged / folder / "link.jsonl").symlink_to(box.repo / "config.toml")
    assert box.json("import", "work")["copied"] == 0
    assert "forked.jsonl has changed in both homes" in box.mj("export", "work").stderr
    assert tree(own / folder) == {
        "continued.jsonl": b"1\n2\n",
        "forked.jsonl": b"1\nb\n",
        "new.jsonl": b"n",
    }
    assert (own / "history.jsonl").read_text() == "old\nnew\n"
    box.mj("plan", "--check")


@pytest.mark.parametrize(
    ("kind", "path", "login"),
    [
        ("codex", ".credentials.json", {"server": {"access_token": "only-copy"}}),
        ("claude", ".claude.json", {"primaryApiKey": "only-copy", "numStartups": 1}),
        ("kimi", "credentials/mcp/server.json", {"access_token": "only-copy"}),
        ("opencode", ".data/opencode/mcp-auth.json", {"server": {"tokens": "only-copy"}}),
    ],
)
def test_gc_names_what_a_session_made_and_sets_its_own_logins_aside(box, kind, path, login):
    box.config(f'[profiles.p]\nkind = "{kind}"')
    box.apply()
    fill(box.staged("p"), {path: login, "agents/mine.md": "mine"})
    assert "agents (1 file)" in box.mj("gc", "--all", "--yes").stdout
    assert [b"only-copy" in raw for raw in tree(box.data / ".user/aside").values()] == [True]


def test_codex_server_logins_are_staged_without_refresh_tokens(box):
    login = {"server": {"access_token": "access", "refresh_token": "refresh"}}
    write(box.home / "codex/.credentials.json", login)
    box.config('[profiles.p]\nkind = "codex"\nhome = "~/codex"')
    box.apply()
    assert load(box.staged("p") / ".credentials.json") == {"server": {"access_token": "access"}}
    assert "MJ311" not in box.mj("gc", "--all", "--yes").stderr


def test_kimi_conversation_that_went_on_in_one_home_moves_whole(box):
    home = fill(box.home / "kimi", {"sessions/s/state.json": "[1]", "sessions/s/a/log": "1\n"})
    os.utime(home / "sessions/s/state.json", (1, 1))
    box.config('[profiles.p]\nkind = "kimi"\nhome = "~/kimi"')
    box.apply()
    box.mj("import", "p")
    staged = fill(box.staged("p"), {"sessions/s/state.json": "[2]", "sessions/s/a/log": "1\n2\n"})
    assert box.json("import", "p")["copied"] == 0
    assert box.json("export", "p")["diagnostics"] == []
    assert tree(home / "sessions") == tree(staged / "sessions")


def test_passing_a_session_to_a_like_profile_is_a_recorded_change(box):
    profiles = '[profiles.a]\nkind = "grok"\n[profiles.b]\nkind = "grok"\n'
    for name in "ab":
        box.config(f'{profiles}[sessions.s]\nprofile = "{name}"')
        box.apply()
    (event,) = box.json("history")["history"][0]["sessions"]
    assert (event["ids"], event["profile"]) == (["s"], "b")
    box.mj("plan", "--check")
