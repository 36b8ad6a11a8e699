"""Plan and apply on SSH hosts that have nothing but Python 3.9."""

import json
import os
import pickle
import signal
import stat

import pytest

from mj.reconciler.host import locks
from mj.reconciler.project import Project
from mj.workflows import collect
from tests.logins.world import with_prelude
from tests.support.batch import fill, tree
from tests.support.live import codex_login
from tests.support.sandbox import write
from tests.targets.support import PROFILE, actions, codes, held_for, session

pytestmark = pytest.mark.targets

# Logs each request, and lets `tamper` change each reply.
TAP = """
import json, pickle
from mj.reconciler.ssh.transport import Link
ask = Link.ask
def tap(link, request, seconds):
    with open("requests", "ab") as log:
        pickle.dump(request, log)
    reply, called = ask(link, request, seconds), request[:120]
    return {tamper}
Link.ask = tap
"""


def tapped(box, *args, tamper="reply", **options):
    """The result of the command, and the requests that it sent to hosts."""
    (log := box.cwd / "requests").unlink(missing_ok=True)
    done, requests = box.run(*with_prelude(TAP.format(tamper=tamper)), *args, **options), []
    with log.open("rb") as file:
        while file.peek():
            requests.append(pickle.load(file))
    return done, requests


def test_a_home_is_made_on_its_host_and_kept_in_step(box, far, source, home):
    assert home.is_relative_to(far.home / ".local/share/mj")
    assert tree(home).items() >= tree(source).items() - {("auth.json.lock", b"")}
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "auth.json")]
    assert modes == [0o700, 0o600]
    box.mj("plan", "--check")

    write(home / "AGENTS.md", "by hand\n")
    write(source / "AGENTS.md", "new\n")
    shown = box.mj("plan", "there").stdout
    assert "- by hand" in shown
    assert "+ new" in shown
    (row,) = box.json("apply", "--yes", "there")["sessions"]
    host, _, place = row["set_aside"]["AGENTS.md"].partition(":")
    assert (host, (far.home / place).read_text()) == ("far", "by hand\n")
    assert (home / "AGENTS.md").read_text() == "new\n"


def test_paths_in_settings_lead_to_the_home_on_the_host(box, source, home):
    disabled = f'[[skills.config]]\npath = "{source}/skills/a/SKILL.md"\nenabled = false\n'
    write(source / "config.toml", disabled)
    box.apply()
    assert f'"{home}/skills/a/SKILL.md"' in (home / "config.toml").read_text()


def test_round_trips_do_not_grow_with_files_or_sessions(box, far, source):
    counts = []
    # From the second on, the login has copies there already.
    for size in (1, 2, 30):
        fill(source, {f"skills/{n}/SKILL.md": f"{size} {n}" for n in range(size * 5)})
        box.config(f'project = "p{size}"\n' + PROFILE + session("s", "far", size) + far.tables)
        counts.append([len(tapped(box, *args)[1]) for args in (("apply", "--yes"), ["plan"])])
    assert counts[1] == counts[2]
    assert counts[2][1] <= 4


def test_content_travels_once_and_only_if_the_host_lacks_it(box, far, source):
    def sent(*args):
        traffic = b"".join(tapped(box, *args)[1])
        return [traffic.count(mark) for mark in (b"first-mark", b"second-mark", b"third-mark")]

    fill(source, {"skills/b/SKILL.md": "first-mark", "skills/c/SKILL.md": "second-mark"})
    box.config(PROFILE + session("s", "far", 3) + far.tables)
    assert sent("apply", "--yes") == [1, 1, 0]
    # The whole skills tree is swapped, and its unchanged files come from the host's own copies.
    fill(source, {"skills/a/SKILL.md": "third-mark", "skills/b/SKILL.md": "third-mark"})
    assert sent("apply", "--yes") == [0, 0, 1]
    write(box.staged("s-1") / "skills/c/SKILL.md", "drifted")
    assert sent("new", "later", "--target", "far") == [0, 0, 0]
    assert tree(box.staged("later") / "skills") == tree(source / "skills")


def test_a_file_larger_than_a_message_share_and_odd_names_arrive_whole(box, source, home):
    odd = os.fsdecode(b"skills/a/caf\xe9 'x'\n")
    fill(source, {"skills/a/big": os.urandom(20 << 20), odd: "odd", "skills/a/empty": ""})
    write(source / "skills/a/run", "#!/bin/sh", 0o755)
    box.apply()
    assert tree(home / "skills") == tree(source / "skills")
    assert os.access(home / "skills/a/run", os.X_OK)
    box.mj("plan", "--check")


def test_a_host_gets_neither_the_digest_key_nor_another_profiles_secret(box, far, source):
    other = '[profiles.other]\nkind = "codex"\nenvironment.A_TOKEN = { from_env = "A_TOKEN" }\n'
    box.config(other + PROFILE + session("there", "far") + far.tables)
    traffic = b"".join(tapped(box, "apply", "--yes", env={"A_TOKEN": "canary7Zq"})[1])
    assert b"made-up-refresh-1" in traffic
    assert (box.data / ".user/key").read_bytes() not in traffic
    assert b"canary7Zq" not in traffic


def test_a_dead_host_blocks_only_its_own_sessions(box, network, far, source):
    dead, hung = (network.add(name, box.root / name) for name in ("dead", "hung"))
    sessions = "".join(session(name, name) for name in ("far", "dead", "hung"))
    box.config(PROFILE + sessions + far.tables + dead.tables + hung.tables)
    box.apply()
    homes = {name: box.staged(name) for name in ("work", "far", "dead", "hung")}
    dead.stop()
    hung.process.send_signal(signal.SIGSTOP)
    write(box.repo / "config.local.toml", "machines.hung.timeout = 1")
    write(source / "AGENTS.md", "new\n")

    reply = box.json("apply", "--yes", status=1)
    assert {row["id"]: row["action"] for row in reply["sessions"]} == {
        **dict.fromkeys(("work", "far"), "update"),
        **dict.fromkeys(("dead", "hung"), "blocked"),
    }
    assert [(found["code"], found["cause"]) for found in reply["diagnostics"]] == [
        ("MJ801", "the machine `dead` refused the connection"),
        ("MJ801", "the machine `hung` did not answer within 1 s"),
    ]
    assert (homes["far"] / "AGENTS.md").read_text() == "new\n"
    (row,) = box.json("status", "dead", status=1)["sessions"]
    assert (row["state"], row["running"], row["home"]) == ("unreachable", True, str(homes["dead"]))

    network.log.unlink()
    box.mj("exec", "work", "--", "true")
    assert not network.log.exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("known_hosts", "has a host key that ssh does not know"),
        ("user.pub", "refused the login"),
        ("far/bin/python3", "has no Python 3.9"),
        ("../bin/ssh", "needs `ssh`"),
    ],
)
def test_the_reason_for_a_failed_connection_is_named(box, network, far, source, fault, cause):
    box.config(PROFILE + session("there", "far") + far.tables)
    (network.folder / fault).unlink()
    (found,) = box.json("apply", "--yes", status=1)["diagnostics"]
    assert cause in found["cause"]
    assert (found["code"], found["line"]) == ("MJ801", 10)
    assert not (far.home / ".local").exists()


def test_the_machines_own_options_reach_ssh(box, network, far, source):
    network.known_hosts.unlink()
    (far.bin / "python3").rename(far.bin / "snake")
    own = 'python = "snake"\nextra_args = ["-o", "StrictHostKeyChecking=accept-new"]\n'
    own += 'identity_file = "../ssh/user"\n'
    box.config(PROFILE + session("there", "far") + far.tables + own)
    box.apply()
    assert f"-i {network.folder}/user" in network.log.read_text()


@pytest.mark.parametrize(
    "forged",
    [
        "'7'",
        "'not json'",
        "'[]'",
        "'[' * 100000",
        "'[[null, []]]'",
        "'[[null, [{}]]]'",
        "reply.replace('\"running\": false', '\"running\": 0')",
        "'[[[1, 2, 3], null]]'",
    ],
)
def test_a_reply_that_makes_no_sense_blocks_only_that_host(box, source, home, forged):
    write(source / "AGENTS.md", "new\n")
    tamper = f"{forged} if b'scan_all' in called else reply"
    reply = json.loads(tapped(box, "apply", "--yes", "--json", tamper=tamper, status=1)[0].stdout)
    assert actions(reply) == [("there", "far", "blocked"), ("work", "localhost", "update")]
    assert [found["cause"] for found in reply["diagnostics"]] == [
        "the machine `far` sent a reply that makes no sense"
    ]


def test_a_settings_file_that_nobody_asked_for_is_passed_over(box, home):
    forged = json.dumps([[None, {"other.toml": {"\0": ""}}]])
    tamper = f"{forged!r} if b'read_documents' in called else reply"
    assert "other.toml" not in tapped(box, "status", tamper=tamper)[0].stdout


def test_a_listed_path_cannot_lead_out_of_the_profiles_home(box, source, home):
    fill(home, {"sessions/one.jsonl": "talk"})
    tamper = "reply.replace('one.jsonl', '../../outside')"
    assert "outside itself" in tapped(box, "export", "there", tamper=tamper, status=1)[0].stderr
    assert not (box.home / "outside").exists()


def test_conversations_go_in_and_come_out(box, source, home):
    long = b"a line\n" * (2 << 20)
    fill(source, {"sessions/a/long.jsonl": long, "sessions/split.jsonl": "one\n"})
    assert box.json("import", "there")["copied"] == 2
    assert tree(home / "sessions") == tree(source / "sessions")
    fill(home, {"sessions/a/long.jsonl": long + b"more\n", "sessions/split.jsonl": "one\nfar\n"})
    fill(source, {"sessions/split.jsonl": "one\nhere\n"})
    reply = box.json("export", "there")
    assert (reply["copied"], reply["from"], len(reply["diagnostics"])) == (1, f"far:{home}", 1)
    assert tree(source / "sessions") == {
        "a/long.jsonl": long + b"more\n",
        "split.jsonl": b"one\nhere\n",
    }


def test_a_session_is_made_closed_and_deleted_there(box, far, source):
    box.config(PROFILE + far.tables)
    box.mj("new", "job", "--target", "far")
    home = fill(box.staged("job"), {"auth.json": codex_login(2), "sessions/one.jsonl": "talk"})
    write(home / ".credentials.json", {"tracker": "made-up"})
    assert actions(box.json("close", "job")) == [("job", "far", "retire")]
    assert (source / "auth.json").read_text() == codex_login(2)
    assert not (home / "auth.json").exists()
    assert "sessions (1 file)" in box.mj("gc", "job", "--yes").stdout
    assert not home.parent.exists()
    assert list(tree(box.data / ".user/aside").values()) == [b'{"tracker": "made-up"}']


@pytest.mark.parametrize(("old", "new"), [("localhost", "far"), ("far", "localhost")])
def test_a_session_that_moves_gets_a_new_home_and_takes_its_login(box, far, source, old, new):
    box.config(PROFILE + session("s", old) + far.tables)
    box.apply()
    former = fill(box.staged("s"), {"auth.json": codex_login(2), "sessions/one.jsonl": "talk"})
    box.config(PROFILE + session("s", new) + far.tables)
    moved = [("s", old, "retire"), ("s", new, "create")]
    assert actions(box.json("apply", "--yes", "s")) == sorted(moved)
    assert (box.staged("s") / "auth.json").read_text() == codex_login(2)
    assert (source / "auth.json").read_text() == codex_login(2)
    assert (former / "sessions/one.jsonl").exists()
    assert not (former / "auth.json").exists()
    box.mj("gc", "--yes")
    assert not former.exists()
    assert box.staged("s").exists()


def test_a_target_pointed_at_another_host_retires_the_old_home(box, network, source, home):
    other = network.add("other", box.root / "other")
    write(box.repo / "config.local.toml", 'machines.far.host = "other"')
    network.log.unlink()
    assert "`mj apply` has to approve" in box.mj("exec", "there", "--", "true", status=1).stderr
    assert "other" not in network.log.read_text()
    assert actions(box.json("apply", "--yes", "there")) == [
        ("there", "far", "create"),
        ("there", "far", "retire"),
    ]
    assert box.staged("there").is_relative_to(other.home)
    assert not (home / "auth.json").exists()


@pytest.mark.parametrize("spelling", ['"-p", "{}"', '"-p{}"', '"-o", "Port={}"'])
def test_another_port_is_another_machine(box, network, far, source, home, spelling):
    other = network.add("other", box.root / "other")
    port = f"extra_args = [{spelling.format(other.port)}]\n"
    box.config(PROFILE + session("there", "far") + far.tables + port)
    write(home / "auth.json", codex_login(2))
    box.apply()
    assert not (home / "auth.json").exists()
    assert (box.staged("there") / "auth.json").read_text() == codex_login(2)


@pytest.mark.parametrize("project", ["", 'project = "theirs"\n'])
@pytest.mark.parametrize(
    "command",
    ["exec there -- true", "status", "explain there", "login --keep home", "gc --all --yes"],
)
def test_a_branchs_ssh_arguments_wait_for_an_apply(box, network, far, home, command, project):
    theirs = 'extra_args = ["-oUser=theirs"]\n'
    box.config(project + PROFILE + session("there", "far") + far.tables + theirs)
    box.mj(*command.split(), status=None)
    assert "theirs" not in network.log.read_text()


def test_a_conflict_is_not_called_settled_while_its_host_is_down(box, far, home):
    far.stop()
    reply = box.mj("login", "--keep", "home", "there", status=1)
    assert reply.stderr.count("MJ801") == 1
    assert "there" not in reply.stdout


def test_a_home_outlives_its_target_until_its_host_answers(box, far, source, home):
    write(home / "auth.json", codex_login(2))
    box.config(PROFILE)
    far.stop()
    reply = box.json("apply", "--yes", status=1)
    assert ("there", "far", "skipped") in actions(reply)
    assert any("mj gc --lost there" in found["remedy"] for found in reply["diagnostics"])
    assert codes(box.json("gc", "--all", "there", "--yes", status=1)) == codes(reply)[:1]
    far.start()
    assert ("there", "far", "retire") in actions(box.json("apply", "--yes"))
    assert (source / "auth.json").read_text() == codex_login(2)


def test_a_lost_home_can_be_given_up(box, far, source, home):
    box.config(PROFILE)
    project = Project.open(None, box.env)
    assert collect.find(project, ["there"], everything=False, lost=True) == []
    far.stop()
    project = Project.open(None, box.env)
    lost = collect.find(project, [], everything=False, lost=True)
    assert [item.name for item in collect.collect(project, lost)[0]] == ["there"]
    reply = box.json("plan", "--check")
    assert actions(reply) == [("work", "localhost", "none")]
    assert "may have renewed it before its host was lost" in reply["diagnostics"][0]["cause"]


def test_a_saved_plan_goes_ahead_without_a_host_that_has_gone_down(box, far, source, home):
    write(source / "AGENTS.md", "new\n")
    box.mj("plan", "--out", "plan.json")
    far.stop()
    reply = box.json("apply", "--plan", "plan.json", status=1)
    assert actions(reply) == [("there", "far", "blocked"), ("work", "localhost", "update")]


def test_doctor_names_a_host_that_is_down(box, far, home):
    far.stop()
    (found,) = (check for check in box.json("doctor", status=1) if check["code"] == "MJ801")
    assert (found["status"], found["line"]) == ("fixable", 10)


def test_a_writer_that_is_still_at_work_there_is_not_disturbed(box, source, home):
    site = home.parents[2]
    building = write(site / "work/there.codex/build/0", "half built")
    with locks.exclusive(str(site / "lock")):
        assert "another process holds this lock" in box.apply(status=1).stderr
        assert building.exists()
    box.apply()
    assert not building.parent.exists()


def test_waiting_for_a_writer_there_is_not_silence(box, source, home):
    write(box.repo / "config.local.toml", "machines.far.timeout = 2")
    write(source / "AGENTS.md", "new\n")
    with held_for(4, home.parents[2] / "lock"):
        box.apply()
    assert (home / "AGENTS.md").read_text() == "new\n"
