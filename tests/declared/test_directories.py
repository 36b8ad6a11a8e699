import pytest

from tests.support.sandbox import write
from tests.support.terminal import on_terminal

CONFIG = """
[profiles]
work = { kind = "codex", home = "~/work", directories = ["~/src"] }
fast = { kind = "codex", home = "~/work" }
client = { kind = "codex", directories = ["~/src/client", "~/both"] }
personal = { kind = "codex", directories = ["~/both"] }
[sessions.batch]
profile = "work"
"""


@pytest.fixture
def box(box):
    box.config(CONFIG)
    write(box.bin / "codex", '#!/bin/sh\necho "in $MJ_SESSION_ID"\n', 0o755)
    for folder in ("work", "src/client/deep", "src-other", "both"):
        (box.home / folder).mkdir(parents=True)
    return box


def test_longest_directory_wins_and_then_the_default(box):
    assert box.mj("run", cwd=box.home / "src").stdout == "in work\n"
    assert box.mj("run", cwd=box.home / "src/client/deep").stdout == "in client\n"
    assert "no profile's" in box.mj("run", cwd=box.home / "src-other", status=1).stderr
    box.config('default_profile = "personal"' + CONFIG)
    assert box.mj("run", cwd=box.home / "src-other").stdout == "in personal\n"
    tie = box.mj("run", cwd=box.home / "both", status=1).stderr
    assert "several profiles" in tie
    assert "client, personal" in tie


def test_another_account_in_a_bound_directory_needs_a_yes(box):
    box.cwd = box.home / "src"
    for same_account in ("batch", "fast"):
        assert box.mj("run", same_account).stdout == f"in {same_account}\n"
    assert "bound to work" in box.mj("run", "personal", status=1).stderr
    assert "in personal" not in on_terminal(box, "run", "personal", typed="n\n", status=1)
    assert "in personal" in on_terminal(box, "run", "personal", typed="y\n")
    assert box.mj("run", "personal", "--anywhere").stdout == "in personal\n"


@pytest.mark.parametrize(
    "keys", ['directories = "~/src"', 'directories = ["~/src"], enabled = false']
)
def test_broken_or_disabled_profile_does_not_give_way_to_another_account(box, keys):
    box.config('default_profile = "personal"' + CONFIG.replace('directories = ["~/src"]', keys))
    for named in ((), ("personal",)):
        assert box.mj("run", *named, cwd=box.home / "src", status=1).stdout == ""
