"""The connection is cut at each write of an apply, while mj itself lives on."""

import shutil
from itertools import count

import pytest

from tests.promises.homes import assert_settled
from tests.promises.over_ssh import SshSandbox
from tests.promises.scenes import create, outcome, swap_skills, units, write_login_back
from tests.targets.sshd import signal_descendants

pytestmark = pytest.mark.targets


@pytest.fixture
def box(tmp_path):
    yield (box := SshSandbox(tmp_path))
    box.close()


def cutting(box, step):
    now, reached, sshd = -1, box.root / "reached", box.host.process.pid

    def on_write(*_):
        nonlocal now
        if (now := now + 1) == step:
            reached.symlink_to("here")
            signal_descendants(sshd)

    return on_write


@pytest.mark.parametrize("scene", [create, swap_skills, write_login_back])
def test_a_cut_leaves_whole_files_and_the_next_apply_converges(box, scene):
    scene(box)
    for folder in (box.home, box.data):
        shutil.copytree(folder, box.root / "start" / folder.name)
    old = units(box)
    box.apply()
    new, finished, failures = units(box), outcome(box), 0

    for step in count():
        for folder in (box.home, box.data):
            shutil.rmtree(folder)
            shutil.copytree(box.root / "start" / folder.name, folder)
        done = box.apply(status=None, on_write=cutting(box, step))
        if not (box.root / "reached").is_symlink():
            break
        (box.root / "reached").unlink()
        now = units(box)
        for path in old | new | now:
            assert now.get(path) in (old.get(path), new.get(path)), (step, path)
        assert now == new if done.returncode == 0 else "MJ801" in done.stderr, (step, done.stderr)
        failures += done.returncode
        box.apply()
        assert outcome(box) == finished, step
    assert_settled(box)
    assert failures > 10
