"""Pipes, devices, link loops and sheer size, where the smaller commands look."""

import json
import os
import resource
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.declared.support import Repo, home, skill
from tests.doctor.support import TOKEN
from tests.support.paths import MJ
from tests.support.sandbox import write

ODD_FILES = {
    "pipe": os.mkfifo,
    "device": lambda path: path.symlink_to("/dev/zero"),
    "loop": lambda path: path.symlink_to(path.name),
}


def capped(box, *args, status=1):
    """With 1 GB of memory and 10 s of CPU time. Returns all that it printed."""

    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        with suppress(ValueError):  # macOS has no such limit.
            resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    done = box.mj(*args, status=status, before=limit)
    return done.stdout + done.stderr


def sparse(path, size, start=b""):
    os.truncate(write(path, start), size)


@pytest.fixture
def source(box):
    box.config('[profiles.codex]\nkind = "codex"\nhome = "~/own"')
    write(box.home / "own/sessions/a/one.jsonl", "{}\n")
    write(box.home / "own/history.jsonl", "{}\n")
    box.apply()
    return box.home / "own"


@pytest.mark.parametrize("kind", ODD_FILES)
def test_an_argument_that_is_no_file_is_refused(box, source, kind):
    ODD_FILES[kind](box.cwd / "odd")
    assert "odd" in capped(box, "apply", "--plan", "odd")
    assert "is not a shim" in capped(box, "shim", "codex", "--out", "odd")
    capped(box, "plan", "--out", "odd", status=0 if kind == "device" else 1)


def test_a_plan_may_pass_through_a_pipe(box, source):
    write(source / "AGENTS.md", "new")
    box.run("sh", "-c", '"$0" plan --out /dev/fd/3 3>&1 >&2 | "$0" apply --plan /dev/stdin', MJ)
    assert (home(box, "codex") / "AGENTS.md").read_text() == "new"


@pytest.mark.parametrize("kind", ODD_FILES)
def test_what_is_no_file_in_a_staged_home_holds_up_neither_a_copy_nor_gc(box, source, kind):
    staged = home(box, "codex")
    for name in ("sessions", "history.jsonl"):
        ODD_FILES[kind](staged / name)
    assert "sessions: Not a directory" in capped(box, "import", "codex")
    assert "Copied 0 files" in capped(box, "export", "codex", status=0)
    (staged / "sessions").unlink()
    assert "history.jsonl: it is not a regular file" in capped(box, "import", "codex")
    assert "Deleted 1 home" in capped(box, "gc", "--all", "--yes", status=0)


def test_an_export_that_cannot_be_whole_is_an_error(box, source):
    staged = home(box, "codex")
    sparse(staged / "history.jsonl", 8 << 30)
    assert "limit of 256 MiB" in capped(box, "export", "codex")
    write(staged / "sessions" / ("a/" * 40) / "two.jsonl", "{}\n")
    assert "nests too deeply" in capped(box, "export", "codex")


def test_adopt_leaves_a_skill_that_is_too_large_or_too_deep(box, source):
    skills = home(box, "codex") / "skills"
    for name in ("large", "deep", "fine"):
        write(skills / name / "SKILL.md", skill(name))
    for number in range(100):
        sparse(skills / f"large/{number}", 15 << 20)
    write(skills / "deep" / ("a/" * 40) / "b", "")
    said = capped(box, "adopt", "codex", "--yes", status=0)
    assert "limit of 256 MiB" in said
    assert "nests too deeply" in said
    assert os.listdir(box.repo / "skills") == ["fine"]


def test_setup_does_not_wait_for_a_pipe(box):
    (box.home / ".codex").mkdir()
    os.mkfifo(box.repo / ".gitignore")
    assert ".gitignore cannot be read" in capped(box, "setup")


def test_doctor_shows_a_line_that_is_one_long_word(box):
    box.config('[profiles.a]\nkind = "codex"\n' + "pasted" * 50)
    assert "config.toml:3" in capped(box, "doctor", "--ci")


def test_doctor_searches_the_start_of_a_huge_file_and_says_so(box):
    box.config('[profiles.a]\nkind = "codex"')
    write(box.repo / "log.txt", f"{TOKEN}\n".encode() + b"#" * (16 << 20))
    Repo(box, "repo")
    said = capped(box, "doctor", "--ci")
    assert "log.txt holds a key or token" in said
    assert "not checked: log.txt past its first 16 MiB" in said


def damage(box, statement):
    with closing(sqlite3.connect(box.data / "default/mj.sqlite3")) as database, database:
        database.execute(statement)


@pytest.mark.parametrize("change", ["id = '../../../home'", "kind = 'unheard-of'"])
def test_gc_deletes_nothing_for_a_row_that_mj_would_not_write(box, source, change):
    mine = write(box.home / "codex/notes", "mine")
    damage(box, f"update sessions set {change}")
    assert "MJ504" in capped(box, "gc", "--all", "--yes")
    assert mine.exists()


def test_a_damaged_entry_of_the_history_is_reported(box, source):
    for entry in ("{", "[{}]", json.dumps([{"ids": ["a"]}])):
        damage(box, f"update history set sessions = '{entry}'")
        assert "MJ504" in capped(box, "history")


def test_status_passes_over_a_damaged_record_of_following(box, source):
    write(box.data / "default/cache/following.json", {"commit": 1})
    assert box.json("status")["git"] is None


def test_setup_refuses_a_home_whose_name_is_not_text(box):
    box.env["CODEX_HOME"] = str(box.home / "\udcff")
    os.mkdir(box.env["CODEX_HOME"])
    assert "is not UTF-8" in capped(box, "setup")
    assert os.listdir(box.repo) == []


def test_gc_of_a_home_that_nests_without_end_is_no_crash(box, source):
    deep = home(box, "codex")
    for _ in range(1200):
        (deep := deep / "a").mkdir()
    said = capped(box, "gc", "--all", "--yes", status=None)
    assert "nest too deeply" in said or not home(box, "codex").exists()
    subprocess.run(["rm", "-rf", box.data], check=True)


def test_damage_inside_a_row_of_the_state_is_reported(box, source):
    whole = (file := box.data / "default/mj.sqlite3").read_bytes()
    changes = [f"sessions set records = {value}" for value in ("'x'", "'[]'", "null")]
    for change in (*changes, "records set body = '1'", "records set id = 'a' || id"):
        damage(box, f"update {change}")
        assert "MJ504" in capped(box, "status")
        file.write_bytes(whole)


def test_many_conversations_arrive_whole_with_their_times(box, source):
    for number in range(100):
        os.utime(write(source / f"sessions/b/{number}.jsonl", f"{number}\n"), (number, number))
    assert box.json("import", "codex")["copied"] == 101
    copies = (home(box, "codex") / "sessions/b").iterdir()
    assert {(file.name, file.read_text(), file.stat().st_mtime) for file in copies} == {
        (f"{number}.jsonl", f"{number}\n", number) for number in range(100)
    }
