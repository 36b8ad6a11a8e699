"""A fault at each write of an apply: every file and tree stays whole, and the next run finishes."""

import os
import shutil
from itertools import count

import pytest

from tests.promises.homes import assert_settled, set_aside
from tests.promises.scenes import (
    create,
    outcome,
    retire,
    swap_skills,
    swap_skills_by_two_renames,
    units,
    update,
    update_under_the_harness_lock,
    write_login_back,
)
from tests.support.faults import FAULTS, failing


def remains(box):
    """All that the next run goes by. A journal's inodes and times differ from run to run."""
    return {
        path: path.is_file() and (len(data) > 0 if "journal" in path.name else data)
        for folder in (box.home, box.data)
        for path in folder.rglob("*")
        if "aside" not in path.parts and path.name != "index"
        for data in [path.is_file() and path.read_bytes()]
    }


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "scene",
    [
        *(create, update, update_under_the_harness_lock),
        *(swap_skills, swap_skills_by_two_renames, write_login_back, retire),
    ],
)
def test_a_fault_at_any_write_loses_nothing(box, scene, fault):
    scene(box)
    box.data.mkdir(exist_ok=True)
    for folder in (box.home, box.data):
        shutil.copytree(folder, box.root / "start" / folder.name)
    old = units(box)
    box.apply()
    assert_settled(box)
    new, finished, reached = units(box), outcome(box), box.root / "reached"
    assert new != old

    recovered = []
    for step in count():
        for folder in (box.home, box.data):
            shutil.rmtree(folder)
            shutil.copytree(box.root / "start" / folder.name, folder)
        done = box.apply(status=None, on_write=failing(step, fault, reached))
        if not reached.exists():
            break
        (call,) = os.listdir(reached)
        shutil.rmtree(reached)

        now = units(box)
        assert done.returncode in ([-9] if fault == "SIGKILL" else [0, 1])
        for path in old | new | now:
            between_renames = not box.exchange and path.name == "skills" and path not in now
            assert between_renames or now.get(path) in (old.get(path), new.get(path)), (step, path)
        if scene is create:
            assert now in (old, new), step
        if done.returncode == 0:
            assert now == new, (step, done.stderr)
        if fault != "SIGKILL" and set_aside(box):
            assert str(box.folder / "aside") in done.stdout + done.stderr, step

        # Many faults leave the same behind, and one recovery stands for them all.
        if (left := remains(box)) in recovered:
            continue
        recovered.append(left)
        for lock in box.folder.glob("homes/*/*/.claude.json.lock"):
            os.utime(lock, (0, 0))  # Spares the wait for it to go stale.
            if call == "rmdir" and fault != "SIGKILL":
                lock.rmdir()  # mj was refused just this, so it falls to the harness.
        box.apply()
        for part, wanted in zip(outcome(box), finished, strict=True):
            assert part == wanted, (step, call)
    assert step > 10
