"""Who sees what, and what no one sees."""

import json
import sys

import pytest

from tests.memory.support import PROFILES, SECOND, Refused, converse, home, said, serving, used
from tests.support.sandbox import write

SHARED = PROFILES.replace("memory = true", 'memory = { share_with = ["personal"] }', 1)


def test_no_tool_shows_another_profiles_history(box, memory):
    edit = used("Write", file_path=str(box.cwd / "a.py"), content="x")
    theirs = converse(box, "personal", "a", "walrus", *edit)
    (home(box, "work") / "projects").symlink_to(theirs.parents[1])
    with serving(box.env, "personal", box.cwd) as other:
        assert other.found("walrus") == ["personal/a"]
        assert other.trace_file(path="a.py")["sessions"]
    assert (
        memory.found("walrus") == memory.found() == memory.found("walrus", profile="personal") == []
    )
    assert memory.trace_file(path="a.py")["sessions"] == []
    for tool in ("get_session_brief", "read_session", "session_files", "search_session"):
        with pytest.raises(Refused, match="no conversation that this profile may read"):
            getattr(memory, tool)(id="personal/a", query="walrus")


def test_owner_shares_one_way_and_can_take_it_back(box, memory):
    converse(box, "work", "a", "walrus")
    converse(box, "personal", "b", "walrus")
    memory.write_note(name="build", text="Use make.")
    with serving(box.env, "personal", box.cwd) as other:
        box.config(SHARED)
        assert sorted(other.found("walrus")) == ["personal/b", "work/a"]
        assert other.read_note(name="build", owner="work")["text"] == "Use make."
        assert memory.found("walrus") == ["work/a"]
        box.config(PROFILES)
        assert other.found("walrus") == ["personal/b"]
        assert other.list_notes()["notes"] == []
        with pytest.raises(Refused, match="no such note"):
            other.read_note(name="build", owner="work")
    box.config(PROFILES.replace("true", "false"))
    with pytest.raises(Refused, match="not on"):
        memory.found("walrus")


def test_session_that_passes_to_another_profile_brings_no_history(box, memory):
    box.config(PROFILES + SECOND)
    box.apply()
    path = converse(box, "second", "a", said("walrus", at="2020-01-01T00:00:00Z"))
    assert memory.found("walrus") == ["second/a"]
    with serving(box.env, "second", box.cwd) as running:
        box.config(PROFILES + SECOND.replace("work", "personal"))
        box.apply()
        with pytest.raises(Refused, match="another profile"):
            running.found()
    converse(box, "second", path.stem, said("narwhal", at="2100-01-01T00:00:00Z"))
    with serving(box.env, "personal", box.cwd) as other:
        assert (other.found("walrus"), other.found("narwhal")) == ([], ["second/a"])
    assert memory.found("narwhal") == []


def test_secrets_are_masked_wherever_a_page_or_an_excerpt_ends(box, memory):
    write(box.repo / "secrets.toml", 'DB = "plum-SECRET-orchard"', 0o600)
    output = (
        "walrus sk-SECRET1234567890 https://me:SECRET@db.example.test\nDB_DSN=SECRET\n"
        "-----BEGIN RSA PRIVATE KEY-----\n  2\tSECRET\n-----END RSA PRIVATE KEY-----\nthe end"
    )
    calls = used("Login", output, password="SECRET", command="export DSN=SECRET")
    converse(box, "work", "a", "walrus plum-SECRET-orchard " * 900, *calls)
    memory.write_note(name="db", text="It is plum-SECRET-orchard")
    shown = json.dumps(
        [
            *memory.pages("read_session", id="work/a"),
            memory.search_sessions(query="orchard"),
            memory.search_session(id="work/a", query="walrus"),
            memory.get_session_brief(id="work/a"),
            memory.list_notes(),
            memory.read_note(name="db"),
        ]
    )
    assert ("SECRET" in shown, "plum" in shown, "the end" in shown) == (False, False, True)


def test_what_gc_deletes_leaves_the_index(box, memory):
    box.config(PROFILES + SECOND)
    box.apply()
    converse(
        box, "second", "a", "zqxwalrus", *used("Write", file_path="/zqxfile", content="zqxline")
    )
    converse(box, "work", "b", "narwhal")
    box.config(PROFILES)
    box.apply()
    assert memory.found("zqxwalrus") == ["second/a"]
    index = box.data / "default/memory.sqlite3"
    assert index.stat().st_mode & 0o777 == 0o600
    assert b"zqx" in index.read_bytes()
    box.mj("gc", "--yes")
    assert b"zqx" not in index.read_bytes()
    assert (memory.found("zqxwalrus"), memory.found("narwhal")) == ([], ["work/b"])


@pytest.mark.parametrize("off", ["", "memory = false", "memory = { enabled = false }"])
def test_off_stages_and_imports_nothing(box, off):
    box.config(PROFILES)
    box.apply()
    assert "mj-memory" in (home(box, "work") / ".claude.json").read_text()
    box.config(PROFILES.replace("memory = true", off))
    box.apply()
    staged = [path.read_text() for path in home(box, "work").glob("*.json")]
    assert not any("mj-memory" in text for text in staged)
    imports = box.mj("exec", "work", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "mj.renderers" in imports
    assert not any(
        name in imports for name in ("workflows.seats.memory", " mcp", "records.entries")
    )
    refusal = box.mj("serve-memory", env={"MJ_SESSION_ID": "work"}, status=1)
    assert "memory is not on" in refusal.stderr
    assert not (box.data / "default/memory.sqlite3").exists()


def test_server_says_why_it_cannot_start(box):
    box.config(PROFILES)
    box.apply()
    assert "MJ_SESSION_ID" in box.mj("serve-memory", status=1).stderr
    posing = box.mj(
        "serve-memory", "--staged-for=work", env={"MJ_SESSION_ID": "personal"}, status=1
    )
    assert "another profile" in posing.stderr
    without = "import sys; sys.modules['mcp'] = None; from mj.cli.main import main; main()"
    assert "[seats]" in box.run(sys.executable, "-c", without, "serve-memory", status=1).stderr


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ('"yes"', "true or false"),
        ('{ share_with = ["persnal"] }', "Did you mean `personal`?"),
        ('{ share_with = "personal" }', "an array"),
        ("{ share_wth = [] }", "Did you mean `share_with`?"),
    ],
)
def test_bad_setting_is_reported_at_its_line(box, written, message):
    box.config(PROFILES.replace("true", written, 1))
    (found,) = (d for d in box.json("doctor", "--ci", status=1) if d["status"] == "fixable")
    assert found["line"] == 4
    assert message in found["remediation"]
