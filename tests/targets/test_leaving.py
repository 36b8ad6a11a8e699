"""What docs/leaving.md says is left on a host."""

import pytest

from tests.manual.pages import DOCS, rows, section, spans
from tests.support.live import codex_login
from tests.support.sandbox import write

pytestmark = pytest.mark.targets


def test_only_the_folders_that_the_manual_names_are_left_on_a_host(box, far, source, home):
    box.mj("exec", "there", "--", "touch", "work.txt")
    write(home / "sessions/talk.jsonl", "{}\n")
    write(home / "auth.json", codex_login(2))
    box.mj("export", "there")
    box.mj("gc", "--all", "--yes")
    assert (source / "sessions/talk.jsonl").read_text() == "{}\n"
    assert "made-up-refresh-2" in (source / "auth.json").read_text()

    table = rows(section(DOCS / "leaving.md", "6. Clean up hosts and containers"))
    state, work = (far.home / spans(cells[1])[0].removeprefix("~/") for cells in table[:2])
    left = {path for path in far.home.rglob("*") if path.is_file()} - {far.home / ".profile"}
    assert {path for path in left if not path.is_relative_to(state)} == {work / "there/work.txt"}
    assert not any(b"made-up-refresh" in path.read_bytes() for path in left)
