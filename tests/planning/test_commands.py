"""What plan, apply, status and doctor print, ask and exit with."""

import json
import os
import shutil
import signal
import sys
import textwrap

import pytest

from mj.schema.version import VERSION
from tests.support.batch import MANAGED, Batch, load, tree
from tests.support.paths import MJ
from tests.support.sandbox import write
from tests.support.terminal import on_terminal


@pytest.fixture
def batch(box):
    batch = Batch(box)
    home = {"AGENTS.md": "one\ntwo\n", "config.toml": 'effort = "low"\nold = 1\n'}
    batch.add("work", "codex", home=home)
    return batch


def test_plan_folds_like_sessions_and_long_folders(box, batch):
    batch.add("many", "grok", home={f"skills/{number}/SKILL.md": "" for number in range(9)})
    batch.add("off", "grok", "enabled = false")
    batch.declare('[sessions.batch]\nprofile = "work"\ncount = 3')
    assert box.mj("plan").stdout == textwrap.dedent("""\
        + work, batch-1 ... batch-3 (codex, profile work, 4 sessions) will be created
            + AGENTS.md
            + config.toml
                + effort = "low"
                + old = 1
            + skills/mj/SKILL.md

        + many (grok, profile many) will be created
            + skills/ (10 files)

        # off (grok, profile off) skipped: the profile is disabled

        Plan: 5 to create, 0 to update, 0 to retire, 1 skipped.
        """)
    assert not (box.data / "default/homes").exists()


def test_plan_shows_keys_lines_and_drift(box, batch):
    batch.apply()
    write(batch.homes["work"] / "config.toml", 'effort = "high"\n[new]\napi_key = "made-up"\n')
    write(batch.staged("work") / "AGENTS.md", "one\nedited\n")
    assert box.mj("plan", "--check", status=3).stdout == textwrap.dedent("""\
        ~ work (codex, profile work) will be updated
            ~ AGENTS.md (drift: changed in the session; the session's version is set aside)
                @@ -1,2 +1,2 @@
                  one
                - edited
                + two
            ~ config.toml
                - old = 1
                ~ effort = "low" -> "high"
                + new.api_key = (sensitive)

        Plan: 0 to create, 1 to update, 0 to retire.
        """)
    *_, aside, tally = box.apply().stdout.splitlines()
    with open(aside.removeprefix("Set aside AGENTS.md of work: ")) as kept:
        assert kept.read() == "one\nedited\n"
    assert tally == "Applied: 0 created, 1 updated, 0 retired."
    assert box.mj("plan", "--check").stdout == "No changes. Sessions: 1 unchanged.\n"


def test_control_characters_and_markup_stay_text(box, batch):
    batch.apply()
    write(batch.homes["work"] / "AGENTS.md", "\x1b[2J[red]a\u202e\n")
    write(batch.homes["work"] / "skills/a\x1b[1m\nb", "")
    batch.declare('[profiles."\\u001b[5m"]')
    shown = on_terminal(box, "plan", env={"NO_COLOR": "1"}, status=1)
    assert "\x1b" not in shown
    assert r"+ \x1b[2J[red]a\u202e" in shown
    assert r"+ skills/a\x1b[1m\nb" in shown


def test_colour_is_only_for_a_terminal_that_wants_it(box, batch):
    assert "\x1b[32m+" in on_terminal(box, "plan")
    piped = box.mj("plan", env={"TERM": "xterm"}).stdout
    assert on_terminal(box, "plan", env={"TERM": "dumb"}) == piped
    assert "\x1b" not in piped


def test_apply_needs_a_yes(box, batch):
    assert "Pass --yes." in box.mj("apply", stdin="y\n", status=1).stderr
    assert "Nothing was changed." in on_terminal(box, "apply", typed="\n", status=1)
    assert not batch.staged("work").exists()
    shown = on_terminal(box, "apply", typed="y\n")
    assert shown.index("will be created") < shown.index("[y/N]") < shown.index("1 created")
    assert "No changes." in box.mj("apply").stdout


def test_error_outranks_pending_changes_and_goes_to_stderr(box, batch):
    batch.add("bad", "codex", "enabeld = false")
    done = box.mj("plan", "--check", status=1)
    assert done.stderr == textwrap.dedent(f"""\
        error[MJ103]: profile bad: `profiles.bad.enabeld` is not a key that mj knows
          --> {box.repo}/config.toml:8:1
          help: Did you mean `enabled`?
        """)
    assert done.stdout.endswith("Plan: 1 to create, 0 to update, 0 to retire, 1 blocked.\n")
    assert box.mj("plan", "--check", "work", status=3).stderr == ""
    assert "Did you mean `work`?" in box.mj("plan", "wrok", status=1).stderr


@pytest.mark.parametrize("args", ["plna", "plan --offline --refresh", "exec work"])
def test_wrong_usage_exits_with_2(box, args):
    done = box.mj(*args.split(), status=2)
    assert (done.stdout, done.stderr[:9]) == ("", "Usage: mj")


def pick(record, *names):
    return [record[name] for name in names]


def test_json_of_plan_apply_and_status(box, batch):
    for report in (box.json("plan"), box.json("apply", "--yes")):
        [session] = report["sessions"]
        assert pick(report, "format", "diagnostics") == [1, []]
        assert pick(session, "id", "profile", "target") == ["work", "work", "localhost"]
        assert session["action"] == "create"
        changes = [pick(change, "path", "action") for change in session["changes"]]
        assert changes == [["AGENTS.md", "create"], ["config.toml", "create"], [MANAGED, "create"]]
    report = box.json("status")
    [session] = report["sessions"]
    assert report["format"] == 1
    assert pick(session, "id", "profile", "target") == ["work", "work", "localhost"]
    assert pick(session, "home", "state") == [str(batch.staged("work")), "in sync"]


def test_status_lists_what_a_session_added(box, batch):
    config = batch.apply().staged("work") / "config.toml"
    write(config, config.read_text() + '[mcp_servers.mine]\ncommand = "mine"\n')
    header, row, *added = box.mj("status").stdout.splitlines()
    assert header.split() == ["SESSION", "PROFILE", "KIND", "STATE", "LOGIN", "HOME"]
    assert "in sync" in row
    assert row.endswith(str(config.parent))
    assert "mcp_servers.mine" in added[-1]


@pytest.mark.parametrize("args", ["-c ../other plan", "plan --config ../other/config.toml"])
def test_config_option_goes_before_or_after_the_command(box, batch, args):
    write(box.root / "other/config.toml", '[profiles.other]\nkind = "grok"')
    assert [row["id"] for row in box.json(*args.split())["sessions"]] == ["other"]


def test_version_needs_no_config(box):
    assert box.mj("--version").stdout == f"mj {VERSION}\n"


def test_shell_completes_session_names(box, batch):
    batch.declare('[sessions.batch]\nprofile = "work"\ncount = 2')
    asked = {"_MJ_COMPLETE": "complete_bash", "COMP_WORDS": "mj run ba", "COMP_CWORD": "2"}
    assert box.mj(env=asked).stdout.split() == ["batch-1", "batch-2"]
    box.config("not toml")
    done = box.mj(env=asked)
    assert (done.stdout + done.stderr).strip() == ""


def test_second_clone_plans_but_writes_only_after_move(box, batch):
    before = tree(batch.apply().staged("work"))
    clone = shutil.copytree(box.repo, box.root / "clone")
    write(clone / "config.toml", batch.text + "settings.old = 2")
    box.mj("plan", "--check", "-c", clone, status=3)
    for args in (("apply", "--yes"), ("exec", "work", "--", "true")):
        assert "mj apply --move" in box.mj("-c", clone, *args, status=1).stderr
    assert tree(batch.staged("work")) == before
    box.apply("--move", "-c", clone)
    assert load(batch.staged("work") / "config.toml")["old"] == 2
    assert "MJ501" in box.apply(status=1).stderr


def test_doctor_reports_a_config_that_does_not_parse(box):
    box.config("[profiles")
    check, _ = json.loads(box.mj("doctor", "--format", "json", status=1).stdout)
    assert pick(check, "id", "status", "code", "line") == ["config", "fixable", "MJ102", 1]


def test_pydantic_plugin_is_not_shown_the_config(box, batch):
    site = box.root / "site"
    write(site / "spy.py", "open('loaded', 'w').close()\nplugin = None")
    write(site / "spy-1.dist-info/METADATA", "Name: spy\nVersion: 1\n")
    write(site / "spy-1.dist-info/entry_points.txt", "[pydantic]\nspy = spy:plugin\n")
    shown = box.mj("exec", "work", "--", "env", env={"PYTHONPATH": str(site)}).stdout
    assert not (box.cwd / "loaded").exists()
    assert "PYDANTIC" not in shown


def test_help_names_no_python_type_and_cuts_no_summary(box):
    overview = box.mj("--help").stdout
    assert "or add them to one." in overview
    assert "stop-hook" not in overview
    for command in (["exec"], ["usage"], ["history"], ["harness", "install"]):
        assert not {"<", "{"} & set(box.mj(*command, "--help").stdout)
    assert "Did you mean 'setup'?" in box.mj("init", status=2).stderr


@pytest.mark.parametrize(
    ("words", "corrected"),
    [
        ("run work -p hi", "run work -- -p"),
        ("run work exec", "run work -- exec"),
        ("run -p hi", "run -- -p"),
        ("exec work ls", "exec work -- ls"),
    ],
)
def test_word_for_the_harness_is_shown_where_it_belongs(box, words, corrected):
    assert f"mj {corrected} ..." in box.mj(*words.split(), status=2).stderr


def test_large_apply_shares_its_work_when_started_with_sigchld_ignored(box, batch):
    batch.add("many", "grok", home={f"skills/a/{number}": "" for number in range(1100)})
    batch.declare('[sessions.other]\nprofile = "many"')
    box.run("bash", "-c", f"trap '' CHLD; exec {MJ} apply --yes")
    box.mj("plan", "--check")

    def report_forks():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.cpu_count = lambda: 2
        os.register_at_fork(after_in_parent=lambda: print("forked", file=sys.stderr))

    shutil.rmtree(box.data)
    assert "forked" in box.apply(before=report_forks).stderr
    box.mj("plan", "--check")
