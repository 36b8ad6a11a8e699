"""Signed commits, and `mj watch --git`."""

import signal
import subprocess

import pytest

from tests.declared.support import Repo, home, only_error, profiles, signing_key
from tests.support.live import codex_login, read, until
from tests.support.paths import MJ
from tests.support.sandbox import write

CONFIG = profiles("codex") + 'home = "~/work"\nfiles = "own"\n'
LONG_AGO = {"GIT_COMMITTER_DATE": "2020-01-01T00:00:00Z"}


class Fleet:
    """An origin with signed commits, and this machine's clone of it."""

    def __init__(self, box):
        self.box, self.origin = box, Repo(box, "origin")
        self.key, self.public = signing_key(box, "key")
        self.signers = write(box.home / "signers", f"test@example.test {self.public}\n")
        write(box.home / "work/auth.json", codex_login(0), 0o600)
        ignored = "secrets.toml\nconfig.local.toml\n*.log\n"
        self.push("first", {"config.toml": CONFIG, ".gitignore": ignored})
        box.run("git", "clone", "-q", self.origin.path, box.repo)
        self.clone = Repo(box, "repo")
        self.local = write(box.repo / "config.local.toml", 'git.allowed_signers = "~/signers"\n')

    def push(self, text, files=None, *args, **options):
        files = {"own/AGENTS.md": text} | (files or {})
        return self.origin.commit(files, *args, **{"key": self.key} | options)

    @property
    def staged(self):
        return read(home(self.box, "codex") / "AGENTS.md")

    def problem(self):
        return (self.box.json("status", status=None).get("git") or {}).get("problem") or ""

    def refuses(self, why):
        head = self.clone.head
        until(lambda: why in self.problem())
        assert (self.clone.head, self.staged) == (head, "first")


@pytest.fixture
def fleet(box):
    return Fleet(box)


@pytest.fixture
def watch(box, fleet):
    started = []

    def start():
        command = [MJ, "watch", "--git", "--interval", "0.3"]
        with open(box.root / "log", "w") as log:
            started.append(subprocess.Popen(command, env=box.env, stdout=log, stderr=log))
        until(lambda: fleet.staged == "first")

    yield start
    for process in started:
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0, read(box.root / "log")


def test_good_commit_is_applied_and_a_broken_or_unsigned_one_is_not(box, fleet, watch):
    watch()
    fleet.push("broken", {"config.toml": CONFIG + "enabeld = true\n"})
    fleet.refuses("MJ103 in config.toml:5:1")
    assert "MJ709" in box.mj("status").stderr
    fleet.push("unsigned", {"config.toml": CONFIG}, key=None)
    fleet.refuses("is unsigned")
    good = fleet.push("second")
    until(lambda: fleet.staged == "second")
    assert box.json("status")["git"]["commit"] == good
    assert fleet.problem() == ""
    assert box.json("history")["history"][0]["git_commit"] == good
    assert f"took the commit {good[:12]}" in read(box.root / "log")


def test_rewritten_history_and_an_outage_leave_the_last_good_state(box, fleet, watch):
    watch()
    fleet.push("rewritten", None, "--amend")
    fleet.refuses("rewritten")
    fleet.origin.path.rename(box.root / "away")
    fleet.refuses("could not be fetched")


@pytest.mark.parametrize(
    ("name", "why"),
    [("secrets.toml", "tracks"), ("Config.Local.toml", "tracks"), ("notes.log", "would overwrite")],
)
def test_commit_never_overwrites_this_machines_files(box, fleet, watch, name, why):
    mine = write(box.repo / name.lower(), read(box.repo / name.lower()) or "# mine\n", 0o600)
    before = read(mine)
    watch()
    write(fleet.origin.path / name, "# theirs\n")
    fleet.origin.git("add", "-f", name)
    fleet.push("second")
    fleet.refuses(why)
    assert read(mine) == before


def test_dirty_checkout_is_not_applied_and_logins_keep_syncing(box, fleet, watch):
    fleet.local.unlink()
    box.apply()
    write(box.repo / "own/AGENTS.md", "edited")
    fleet.push("second", key=None)
    watch()
    fleet.refuses("own/AGENTS.md is not as")
    write(home(box, "codex") / "auth.json", codex_login(1))
    until(lambda: read(box.home / "work/auth.json") == codex_login(1))
    fleet.clone.git("checkout", "--", ".")
    until(lambda: fleet.staged == "second")


def test_expired_key_cannot_date_a_new_commit_back(box, fleet, watch):
    old, public = signing_key(box, "old")
    write(
        fleet.signers, f'{read(fleet.signers)}old@example.test valid-before="20210101" {public}\n'
    )
    watch()
    fleet.push("second", key=old, env=LONG_AGO)
    fleet.refuses("has expired")


@pytest.mark.parametrize(
    "fault",
    ["unsigned", "stranger", "expired", "revoked", "no list", "edited", "ignored file", "own list"],
)
def test_every_command_compiles_only_a_verified_commit(box, fleet, fault):
    box.apply()
    if fault in ("unsigned", "stranger"):
        key = signing_key(box, "stranger")[0] if fault == "stranger" else None
        fleet.clone.commit({"own/AGENTS.md": "second"}, key=key)
    elif fault == "expired":
        write(fleet.signers, f'test@example.test valid-before="20210101" {fleet.public}\n')
    elif fault in ("revoked", "no list"):
        write(fleet.local, read(fleet.local) + 'git.revoked_keys = "~/revoked"\n')
        write(box.home / ("revoked" if fault == "revoked" else "other"), fleet.public + "\n")
    elif fault == "own list":
        fleet.clone.commit({"signers": read(fleet.signers)}, key=fleet.key)
        write(fleet.local, 'git.allowed_signers = "signers"')
    else:
        write(box.repo / ("own/AGENTS.md" if fault == "edited" else "own/hooks/x.log"), "second")
    for command in (["plan"], ["apply", "--yes"], ["status"]):
        only_error(box, "MJ708", *command)
    assert "MJ708" in box.mj("exec", "codex", "--no-apply", "--", "true", status=1).stderr
    assert "MJ708" in box.mj("doctor", status=1).stdout
    assert fleet.staged == "first"
    box.mj("doctor", "--ci")


def test_signers_cannot_be_set_by_the_shared_file(box):
    box.config(profiles("codex") + '[git]\nallowed_signers = "signers"')
    assert "config.local.toml" in only_error(box, "MJ104")["remedy"]


def test_following_needs_a_branch_with_an_upstream(box):
    box.config(profiles("codex"))
    assert "not in a git repository" in box.mj("watch", "--git", status=1).stderr
    Repo(box, "repo").commit()
    assert "upstream" in box.mj("watch", "--git", status=1).stderr


@pytest.mark.parametrize("way", ["shadow", "beside an include", "overlooked"])
def test_no_unsigned_file_is_drawn_on(box, fleet, way):
    tables = 'instructions.a.path = "ins/a.j2"\n'
    tables += 'include.t = { path = "t/x.toml", profiles = ["codex"] }\n'
    files = {"ins/a.j2": '{% include "tone.md" %}', "tone.md": "", "t/skills/a/SKILL.md": ""}
    files |= {"t/x.toml": 'skills.t.path = "skills"', "config.toml": tables + CONFIG}
    fleet.clone.commit(files, key=fleet.key)
    box.mj("plan")
    if way == "overlooked":
        fleet.clone.git("update-index", "--skip-worktree", "tone.md")
    names = {"shadow": "ins/tone.md", "overlooked": "tone.md"}
    write(box.repo / names.get(way, "t/skills/b/SKILL.md"), "unsigned")
    only_error(box, "MJ708")


def test_commit_that_would_block_this_machine_is_not_taken(box, fleet, watch):
    write(fleet.local, read(fleet.local) + "profiles.codex.optional = false\n")
    watch()
    fleet.push("second", {"config.toml": CONFIG.replace("profiles.codex", "profiles.other")})
    fleet.refuses("MJ105")
    fleet.push("second", {"config.toml": CONFIG + 'enabeld = true\n[doctor]\nignore = ["MJ103"]'})
    fleet.refuses("MJ103")


def test_stalled_fetch_does_not_hold_up_the_stop(box, fleet, watch):
    write(box.bin / "ssh", "#!/bin/sh\ntouch ~/called\nexec sleep 200\n", 0o755)
    fleet.clone.git("remote", "set-url", "origin", "ssh://git.example.test/a")
    watch()
    until((box.home / "called").exists)
