"""Several mj at once."""

import subprocess
import time
from contextlib import contextmanager

from mj.reconciler.host import locks
from tests.promises.homes import (
    applied,
    assert_settled,
    fill,
    generation,
    login,
    profile,
    set_aside,
    settings,
    tree,
)
from tests.support.paths import MJ
from tests.support.sandbox import write

AGENT = """\
    #!/bin/sh
    touch "$HOME/started-$MJ_SESSION_ID"
    until [ -e "$HOME/stop" ]; do sleep 0.1; done
    cat "$CODEX_HOME/AGENTS.md"
"""


@contextmanager
def started(box):
    processes = []

    def start(*args):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(
            subprocess.Popen([MJ, *args], env=box.env, cwd=box.cwd, text=True, **pipes)
        )
        return processes[-1]

    try:
        yield start
    finally:
        write(box.home / "stop", "")
        for process in processes:
            with process:
                process.kill()


def finish(process):
    out, err = process.communicate(timeout=60)
    assert process.returncode == 0, err
    return out


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_applies_a_watch_and_runs_at_once_end_in_the_right_state(box):
    old = {"AGENTS.md": "old"} | {f"skills/{n}/SKILL.md": "old" for n in range(30)}
    new = dict.fromkeys(old, "new")
    config = 'files = "old"\n[sessions.s]\nprofile = "work"\ncount = 3'
    source, _ = profile(box, "codex", {"auth.json": login(1)}, config)
    fill(box.repo / "old", old)
    fill(box.repo / "new", new)
    write(box.bin / "codex", AGENT.replace("$HOME", str(box.home)), 0o755)
    homes = [box.folder / "homes" / name / "codex" for name in ("s-1", "s-2", "s-3", "work")]
    box.mj("apply", "--yes", "work")  # Over SSH, `mj run` waits for an apply to approve the host.

    with started(box) as start:
        watch = start("watch")
        runs = [start("run", f"s-{n}") for n in (1, 2, 3)]
        for process in [start("apply", "--yes") for _ in range(2)]:
            finish(process)
        until(lambda: len(list(box.home.glob("started-*"))) == 3)

        applies = [start("apply", "--yes") for _ in range(2)]
        text = (box.repo / "config.toml").read_text().replace('"old"', '"new"')
        write(box.repo / "next", text).replace(box.repo / "config.toml")
        write(box.root / "rotated", login(2)).replace(homes[1] / "auth.json")
        for process in applies:
            finish(process)
        until(lambda: all((home / "AGENTS.md").read_text() == "new" for home in homes))

        write(box.home / "stop", "")
        assert [finish(run) for run in runs] == ["new"] * 3
        watch.terminate()
        finish(watch)

    assert [generation(home) for home in (source, *homes)] == [2] * 5
    assert all(tree(home).items() >= new.items() for home in homes)
    assert set_aside(box) == []
    assert list(box.folder.glob("work/*/build")) == []
    assert_settled(box)


def test_an_apply_that_waited_does_not_undo_a_newer_one(box):
    source, home = applied(box, "codex", {"config.toml": "a = 1"})
    with started(box) as start:
        with locks.exclusive(str(box.data / "default/lock")):
            slow = start("apply", "--yes")
            assert "Waiting" in slow.stderr.readline()
            write(source / "config.toml", "a = 2")
            # With a new lock file, the newer apply overtakes the one that waits on the old.
            (box.data / "default/lock").unlink()
            box.apply()
        finish(slow)
    assert settings(home / "config.toml") == {"a": 2}
