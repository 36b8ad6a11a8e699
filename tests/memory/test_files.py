"""From files to conversations, and a project's notes."""

import pytest

from tests.memory.support import PROFILES, SECOND, Refused, commit, converse, serving, used
from tests.support.sandbox import write


def test_blame_names_the_last_edit_before_each_commit(box, memory):
    file = write(box.cwd / "-a b.py", "by a person\nby the agent\n}\ntotal = sum(prices) + 1\n")
    first = commit(box)
    file.write_text(file.read_text() + "not committed\n")
    edit = {"file_path": str(file), "old_string": "by a person"}
    converse(
        box,
        "work",
        "a",
        *used("Edit", **edit, new_string="by a person\nby the agent\n}\nnot committed"),
    )
    converse(box, "work", "part", *used("Edit", **edit, new_string="sum(prices) + 1"))
    converse(
        box,
        "work",
        "failed",
        *used("Write", failed=True, file_path=str(file), content="by a person"),
    )
    converse(
        box,
        "work",
        "late",
        *used("Edit", at="2027-01-04T00:00:00Z", **edit, new_string="by the agent"),
    )
    pages = memory.pages("blame_file", path=file.name, limit=3)
    assert [
        (r["start_line"], r["end_line"], r["commit"], r["id"]) for p in pages for r in p["ranges"]
    ] == [
        (1, 1, first, None),
        (2, 3, first, "work/a"),
        (4, 4, first, "work/part"),
        (5, 5, None, None),
    ]
    (only,) = memory.blame_file(path=file.name, start_line=2, end_line=2)["ranges"]
    assert (only["id"], only["entry"]) == ("work/a", 1)
    traced = [row["id"] for row in memory.trace_file(path=file.name)["sessions"]]
    assert (traced[0], sorted(traced[1:])) == ("work/late", ["work/a", "work/part"])
    for path, why in (("absent/a.py", "no history"), (str(box.repo / "config.toml"), "outside")):
        with pytest.raises(Refused, match=why):
            memory.blame_file(path=path)


def test_work_trees_and_sessions_of_one_project_share_notes_and_files(box, memory):
    box.config(PROFILES + SECOND)
    box.apply()
    write(box.cwd / "lib/a.py", "text")
    commit(box)
    box.run("git", "worktree", "add", "-q", tree := box.root / "tree")
    converse(box, "work", "a", *used("Write", file_path=str(box.cwd / "lib/a.py"), content="text"))
    memory.write_note(name="build", text="Use make.")
    with serving(box.env, "second", tree / "lib") as sibling:
        assert sibling.list_notes()["notes"] == [
            {"name": "build", "profile": "work", "text": "Use make."}
        ]
        assert [row["id"] for row in sibling.trace_file(path="a.py")["sessions"]] == ["work/a"]
    with serving(box.env, "second", box.home) as elsewhere:
        assert elsewhere.list_notes()["notes"] == []


def test_note_is_never_overwritten_unseen(box, memory):
    text = "A long note.\n" * 2000
    first = memory.write_note(name="build", text=text)["revision"]
    assert "".join(page["text"] for page in memory.pages("read_note", name="build")) == text
    (file,) = box.data.glob("default/notes/work/cwd-*/build.md")
    assert file.stat().st_mode & 0o777 == 0o600
    second = memory.write_note(name="build", text="New", revision=first)["revision"]
    for stale in ("", first):
        with pytest.raises(Refused, match="another revision"):
            memory.write_note(name="build", text="Mine", revision=stale)
    assert file.read_text() == "New"
    for name in ("../build", "", "build\n"):
        with pytest.raises(Refused, match="pattern"):
            memory.write_note(name=name, text="x")
    memory.write_note(name="build", text="", revision=second)
    assert not file.exists()
