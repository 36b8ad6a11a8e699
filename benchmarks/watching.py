"""Rows that time a running `mj watch`, with 50 sessions of 400 files."""

import os
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

from benchmarks.result import Result
from benchmarks.scene import PROGRAMS, SKILL, login

# Any span this long holds a full pass.
IDLE_SECONDS = 61


def rotation(bench):
    scene, chance, times = bench.scene(), random.Random(0), []
    homes = [*map(scene.staged, scene.homes)]
    files = [home / "auth.json" for home in (scene.root / "p0", *homes)]
    with _watch(scene):
        for _ in range(20 * bench.repeat):
            scene.rotations += 1
            (chance.choice(homes) / "auth.json").write_text(text := login(scene.rotations))
            times.append(_ms_until(files, text))
            # Uneven, so that some fall into the pass that follows the one before.
            time.sleep(chance.uniform(0, 0.8))
    what = f"Watch: a rotation reaches the home and 49 sessions, 95th percentile of {len(times)}"
    yield Result(what, quantiles(times, n=20, method="inclusive")[-1], must=250)


def edit(bench):
    scene, times = bench.scene(), []
    files = [scene.staged(session) / SKILL for session in scene.homes]
    with _watch(scene):
        for _ in range(bench.repeat):
            times.append(_ms_until(files, scene.edit()))
            time.sleep(1.5)
    scene.check("mj")
    yield Result("Watch: an edited skill reaches 50 sessions", median(times), must=1000)


def idle(bench):
    with _watch(bench.scene()) as process:
        before = _cpu_seconds(process)
        time.sleep(IDLE_SECONDS)
        share = (_cpu_seconds(process) - before) / IDLE_SECONDS * 100
        status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    yield Result(f"Watch: share of a core while idle for {IDLE_SECONDS} s", share, "%", must=1)
    yield Result("Watch: peak memory while idle", peak, "MB", must=100)


@contextmanager
def _watch(scene):
    scene.bring_up_to_date("mj")
    os.sync()
    command = [PROGRAMS["mj"], "watch"]
    with subprocess.Popen(command, env=scene.env, stdout=subprocess.DEVNULL) as process:
        try:
            # Until its first passes are over.
            before = -1
            while (used := _cpu_seconds(process)) - before > 0.03:
                before = used
                time.sleep(1)
            yield process
        finally:
            process.terminate()
    if process.returncode:
        sys.exit(f"`mj watch` ended with status {process.returncode}")


def _cpu_seconds(process):
    """Its own, and that of the children that it has waited for."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def _ms_until(files, text):
    started = time.perf_counter()
    for file in files:
        while file.read_text() != text:
            if time.perf_counter() - started > 30:
                sys.exit(f"the change never reached {file}")
            time.sleep(0.002)
    return (time.perf_counter() - started) * 1000
