"""`mj gc` and the pinned programs on an SSH host."""

import pytest

from tests.logins.world import background
from tests.runtimes.support import GROK
from tests.support.live import until
from tests.support.registry import program
from tests.targets.support import session

pytestmark = pytest.mark.targets


def test_gc_deletes_what_no_home_there_pins_or_runs(box, far, registry):
    def pin(version, project="one"):
        profile = GROK + registry.download(program(version))
        box.config(f'project = "{project}"\n' + profile + session("there", "far") + far.tables)
        box.apply("there")
        assert box.mj("run", "there").stdout == f"{version}\n"

    def collected(*args):
        return len(box.json("gc", "--yes", *args)["runtimes"])

    pin("old")
    assert collected() == 0
    with background(box, "exec", "there", "--", "sh", "-c", 'touch "$HOME/started"; sleep 60'):
        until((far.home / "started").exists)
        pin("new")
        assert collected() == 0
    until(lambda: collected() == 1)
    assert box.mj("run", "there", "--offline").stdout == "new\n"

    pin("other", project="two")
    assert collected("--all") == 0
    pin("new")
    assert collected("--all") == 2
    assert list((far.home / ".local/share/mj/.sites/.runtimes").iterdir()) == []
