"""A reader sees the old or the new, and what mj replaces is on disk first."""

import errno
import os
import shutil
import stat
import time

import pytest

from tests.promises.homes import applied, assert_settled, fill, profile, stamps, tree
from tests.support.faults import once
from tests.support.sandbox import write

OLD = {"a/SKILL.md": "old", "a/run.sh": "old", "b/SKILL.md": "old"}


def listing(folder):
    paths = {str(path.relative_to(folder)) for path in folder.rglob("*")}
    return tree(folder), paths - {"mj", "mj/SKILL.md"}


@pytest.mark.parametrize(
    "new",
    [
        dict.fromkeys(OLD, "new"),
        OLD | {"a/SKILL.md": "new", "a/run.sh": "new"},
        OLD | {"c/deep/SKILL.md": "new"},
        {"a/SKILL.md": "old", "a/run.sh": "old"},
    ],
    ids=["all", "one skill", "a skill comes", "a skill goes"],
)
def test_a_reader_between_any_two_writes_sees_one_whole_skills_tree(box, new):
    source, home = applied(box, "codex", {f"skills/{path}": text for path, text in OLD.items()})
    shutil.rmtree(source / "skills")
    fill(source / "skills", new)
    whole = listing(home / "skills"), listing(source / "skills")

    def read(*_):
        assert listing(home / "skills") in whole

    box.apply(on_write=read)
    assert tree(home / "skills") == new


def test_only_the_smallest_folder_is_swapped(box):
    source, home = applied(box, "codex", {f"skills/{path}": text for path, text in OLD.items()})
    before = stamps(home / "skills/b")
    fill(source, {"skills/a/SKILL.md": "new", "skills/a/run.sh": "new"})
    box.apply()
    assert stamps(home / "skills/b") == before


def two_edited_skills(box):
    source, home = applied(box, "codex", {f"skills/{path}": text for path, text in OLD.items()})
    fill(source, {"skills/a/SKILL.md": "new", "skills/b/SKILL.md": "new"})
    return source, home, home / "skills/a/run.sh"


@pytest.mark.usefixtures("any_file_system")
def test_a_file_that_does_not_change_crosses_the_swap_without_a_copy(box):
    source, home, kept = two_edited_skills(box)
    with kept.open() as opened:
        assert "aside" not in box.apply().stdout
        assert os.path.samestat(kept.stat(), os.fstat(opened.fileno()))
    assert (kept.stat().st_nlink, tree(home)) == (1, tree(source))


@pytest.mark.parametrize("moment", ["link", "exchange"])
@pytest.mark.parametrize("in_place", [True, False], ids=["in place", "by rename"])
def test_an_edit_of_such_a_file_during_the_apply_is_noticed_and_kept(box, moment, in_place):
    source, home, kept = two_edited_skills(box)
    before = kept.stat()

    def edit():
        written = write(kept if in_place else home / "new", "OLD")
        os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
        written.rename(kept)

    box.apply(on_write=once(moment, edit))
    box.apply()
    assert tree(home) == tree(source)
    assert [path.read_text() for path in box.folder.glob("aside/**/run.sh")] == ["OLD"]


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize(("kind", "own"), [("codex", ".system"), ("claude", "synced")])
@pytest.mark.parametrize("new", [{"c/SKILL.md": "new"}, {}], ids=["replaced", "removed"])
def test_the_harness_keeps_its_own_folder_across_a_swap(box, kind, own, new):
    source, home = applied(box, kind, {f"skills/{path}": text for path, text in OLD.items()})
    inode = write(home / "skills" / own / "file", "its own").stat().st_ino
    assert_settled(box)
    shutil.rmtree(source / "skills")
    fill(source / "skills", new)
    box.apply()
    assert tree(home / "skills") == new | {f"{own}/file": "its own"}
    assert (home / "skills" / own / "file").stat().st_ino == inode


@pytest.mark.parametrize("count", [2, 40], ids=["one by one", "together"])
@pytest.mark.parametrize("exists", [False, True], ids=["create", "update"])
def test_files_and_intent_are_flushed_before_the_rename_and_the_result_after(box, count, exists):
    if exists:
        applied(box, "codex", {"skills/0/SKILL.md": "old"})
    _, home = profile(box, "codex", {f"skills/{n}/SKILL.md": "new" for n in range(count)})
    unflushed, steps, work = set(), [], box.folder / "work"

    def follow(name, first, *rest):
        step = None
        if name == "write":
            unflushed.add(os.fstat(first).st_ino)
        elif name == "fsync":
            unflushed.discard((info := os.fstat(first)).st_ino)
            step = "flush" if stat.S_ISDIR(info.st_mode) else None
        elif name == "flush_file_system":
            unflushed.clear()
            step = "flush"
        elif name == "exchange" or (name == "rename" and rest == (str(home),)):
            built = {path.stat().st_ino for path in work.glob("*/build/**/*")}
            step = "unflushed" if built & unflushed else "publish"
        elif (name, first) == ("sql", "commit"):
            step = "record"
        if step and [step] != steps[-1:]:
            steps.append(step)
            print(step)

    assert "flush\nrecord\npublish\nflush\nrecord\n" in box.apply(on_write=follow).stdout


def test_a_failed_preparation_changes_nothing_and_stops_no_other_session(box):
    files = {"AGENTS.md": "old", "skills/a/SKILL.md": "old"}
    source, home = applied(box, "codex", files, '[sessions.other]\nprofile = "work"')
    fill(source, dict.fromkeys(files, "new"))
    before = stamps(home)

    def refuse(name, path, *_):
        if name == "open" and str(path).endswith("work.codex/build/1"):
            raise OSError(errno.ENOSPC, "No space left on device")

    assert "`work` was not applied" in box.apply(on_write=refuse, status=1).stderr
    assert stamps(home) == before
    assert tree(box.staged("other")) == dict.fromkeys(files, "new")


def test_a_file_system_with_neither_exchange_nor_links_is_updated(box):
    source, home, _ = two_edited_skills(box)
    write(source / "AGENTS.md", "old")
    box.apply()
    fill(source, dict.fromkeys(("AGENTS.md", "skills/a/SKILL.md", "skills/b/SKILL.md"), "newer"))
    box.exchange = False

    def refuse(name, *_):
        if name == "link":
            raise OSError(errno.EPERM, "Operation not permitted")

    box.apply(on_write=refuse)
    assert tree(home) == tree(source)


@pytest.mark.here_only
@pytest.mark.parametrize("call", ["open", "write"], ids=["before its copy", "during its copy"])
def test_a_large_source_that_changes_between_two_sessions_is_not_staged(box, call):
    files = {"skills/a/large": "a" * (3 << 20)}
    source, home = profile(box, "codex", files, '[sessions.z]\nprofile = "work"')
    large, copies = source / "skills/a/large", []
    time.sleep(0.05)  # Older than a tick of the clock.

    def edit(name, path, *_):
        copies.extend([path] * (name == "open" and str(path).endswith("/large")))
        if len(copies) == 2 and name == call:
            copies.append("edited")
            before = large.stat()
            large.write_text("b" * (3 << 20))
            os.utime(large, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert "it changed while it was being copied" in box.apply(on_write=edit, status=1).stderr
    assert tree(home) == files
    assert not (box.folder / "homes/z/codex").exists()
