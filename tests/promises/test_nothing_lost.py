"""What mj did not write is kept, and no link in a staged home leads mj out of it."""

import os
import shutil
import signal

import pytest

from tests.promises.homes import (
    applied,
    assert_settled,
    fill,
    login,
    on_its_host,
    profile,
    set_aside,
    settings,
    stamps,
    tree,
)
from tests.support.faults import once
from tests.support.sandbox import write

FILES = {
    "AGENTS.md": "old",
    "config.toml": "a = 1\n",
    "prompts/p.md": "old",
    "skills/a/SKILL.md": "old",
    "skills/b/SKILL.md": "old",
}
NEW = dict.fromkeys(FILES, "new") | {"config.toml": "a = 2\n"}
OTHER = '[sessions.other]\nprofile = "work"'


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize("during_the_swap", [False, True], ids=["before", "during"])
@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("AGENTS.md", "mine"),
        ("config.toml", "a = 5\n"),
        ("config.toml", "not [ toml"),
        ("skills/a/SKILL.md", "mine"),
        ("skills/mine/SKILL.md", "mine"),
    ],
)
def test_displaced_content_is_set_aside_and_its_place_is_named(box, path, text, during_the_swap):
    source, home = applied(box, "codex", FILES)
    fill(source, NEW)
    if not during_the_swap:
        write(home / path, text)
    hook = once("exchange", lambda: during_the_swap and write(home / path, text))
    (session,) = box.json("apply", "--yes", on_write=hook)["sessions"]
    ((displaced, place),) = session["set_aside"].items()
    assert on_its_host(place + path.removeprefix(displaced)).read_text() == text
    assert set_aside(box) == [text]
    assert tree(home) == NEW


def test_a_read_only_skill_made_in_the_session_is_set_aside(box):
    _, home = applied(box, "codex", FILES)
    write(home / "skills/mine/SKILL.md", "mine").parent.chmod(0o555)
    box.apply()
    assert (set_aside(box), tree(home)) == (["mine"], FILES)


def test_a_running_session_keeps_a_skill_that_it_is_making(box):
    _, home = applied(box, "codex", FILES)
    write(home / "skills/mine/SKILL.md", "mine")
    box.mj("exec", "work", "--", "true")
    assert tree(home) == FILES | {"skills/mine/SKILL.md": "mine"}


def test_content_that_a_killed_apply_displaced_is_named_by_that_sessions_next_apply(box):
    _, home = applied(box, "codex", FILES, OTHER)
    write(home / "AGENTS.md", "mine")

    def kill_after_the_swap(*_):
        if (home / "AGENTS.md").read_text() == "old":
            os.kill(os.getpid(), signal.SIGKILL)

    box.apply(on_write=kill_after_the_swap, status=-9)
    box.apply("other")
    place = box.json("apply", "--yes", "work")["sessions"][0]["set_aside"]["AGENTS.md"]
    assert on_its_host(place).read_text() == "mine"
    assert box.json("history")["history"][0]["sessions"][0]["set_aside"] == [place]


def test_a_retired_session_keeps_its_history_and_comes_back(box):
    source, _ = applied(box, "codex", FILES | {"auth.json": login(1)}, OTHER)
    home = box.staged("other")
    fill(home, {"sessions/one.jsonl": "talk", "auth.json": login(2)})
    profile(box, "codex", {})
    box.apply()
    assert settings(source / "auth.json") == login(2)
    assert not (home / "auth.json").exists()
    applied(box, "codex", NEW, OTHER)
    assert tree(home).items() >= (NEW | {"sessions/one.jsonl": "talk"}).items()
    assert settings(home / "auth.json") == login(2)


@pytest.mark.parametrize("loss", ["empty config", "vanished home", "unreadable source"])
def test_a_missing_input_is_an_error_and_removes_nothing(box, loss):
    source, home = applied(box, "codex", FILES)
    before = stamps(home)
    if loss == "empty config":
        box.config("")
    elif loss == "vanished home":
        shutil.rmtree(source)
    else:
        (source / "config.toml").unlink()
        (source / "config.toml").mkdir()
    box.apply(status=1)
    assert stamps(home) == before


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize("during_the_apply", [False, True], ids=["before", "during"])
@pytest.mark.parametrize(
    "path", ["AGENTS.md", "config.toml", "prompts", "skills", "skills/a", "skills/a/SKILL.md"]
)
def test_a_link_in_a_staged_home_is_replaced_and_never_followed(box, path, during_the_apply):
    source, home = applied(box, "codex", FILES)
    fill(source, NEW)
    fill(outside := box.root / "outside", dict.fromkeys(FILES, 'a = "private"\n'))
    before, moved = stamps(outside), box.root / "moved"

    def plant():
        (home / path).rename(moved)
        (home / path).symlink_to(outside / path)

    if during_the_apply:
        said = box.apply(on_write=once("fsync", plant), status=None)
    else:
        plant()
        said = box.mj("plan")
    assert "private" not in said.stdout + box.apply().stdout
    assert stamps(outside) == before
    assert tree(home) == NEW
    assert set_aside(box) == [f"-> {outside / path}"]
    assert_settled(box)


def test_a_link_that_was_set_aside_is_not_followed_either(box):
    _, home = applied(box, "codex", FILES)
    (outside := box.root / "outside").mkdir()
    shutil.rmtree(home / "prompts")
    (home / "prompts").symlink_to(outside)
    box.apply()
    # Applies of the same second share a folder, so give each of the next seconds this link.
    (first,) = box.folder.glob("aside/*/*")
    for second in range(60):
        if not (folder := first.with_name(f"{first.name[:-2]}{second:02}")).exists():
            shutil.copytree(first, folder, symlinks=True)
    write(home / "prompts/p.md", "mine")
    box.apply()
    assert tree(outside) == {}
    assert "mine" in set_aside(box)


def test_a_linked_login_is_neither_read_nor_written_through(box):
    source, home = applied(box, "codex", {"auth.json": login(1)})
    (home / "auth.json").unlink()
    (home / "auth.json").symlink_to(outside := write(box.root / "outside.json", login(2)))
    box.apply()
    assert (settings(source / "auth.json"), settings(outside)) == (login(1), login(2))
    assert not (home / "auth.json").is_symlink()


def test_a_home_that_became_a_link_is_refused(box):
    source, home = applied(box, "codex", FILES)
    fill(source, NEW)
    home.symlink_to(home.rename(box.root / "outside"))
    assert "MJ510" in box.apply(status=1).stderr
    assert tree(box.root / "outside") == FILES


@pytest.mark.parametrize("path", ["AGENTS.md", "config.toml"])
def test_a_pipe_in_a_files_place_does_not_hang_mj(box, path):
    _, home = applied(box, "codex", FILES)
    (home / path).unlink()
    os.mkfifo(home / path)
    box.mj("plan", "--check", status=3)
    box.apply()
    assert tree(home) == FILES
