"""Ends and retires a child once its owner lets go of it, which a killed owner does too.

usage: python -m mj.workflows.seats.keeper WORK CONFIG SESSION
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from mj.reconciler.apply import Terms
from mj.reconciler.host import locks
from mj.reconciler.project import Project
from mj.reconciler.state import HomeId
from mj.schema import loader, locations
from mj.workflows import sessions

PYTHON = (sys.executable, "-P", "-m")
# An orphan from the start, so that a harness which ends a whole tree of processes misses it.
_AT_END_OF_INPUT = 'exec 3<&0; (read -r _ <&3; exec "$@") &'
_GRACE_SECONDS = 10
_PID = "pid"


@asynccontextmanager
async def keeping(
    project: Project, home: HomeId, variables: Mapping[str, str]
) -> AsyncIterator[None]:
    pipe = asyncio.subprocess.PIPE
    keeper = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", _AT_END_OF_INPUT, "sh", *PYTHON, __name__),
        *(project.work(home), project.config.path, home.session),
        env=variables, cwd="/", stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )  # fmt: skip
    try:
        yield
    finally:
        await keeper.communicate(b"\n")


def noting_pid(project: Project, home: HomeId, argv: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", 'echo $$ >"$0"; exec "$@"', f"{project.work(home)}/{_PID}", *argv]


def _end(work: str) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        # While the lease is held, the process group is still the child's.
        if locks.is_running(work):
            with suppress(OSError, ValueError):
                os.killpg(int(Path(work, _PID).read_text()), number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while locks.is_running(work) and time.monotonic() < deadline:
            time.sleep(0.05)


def _retire(work: str, config_path: str, session: str) -> None:
    # First, since a config that does not load must not leave a child running.
    _end(work)
    layers = locations.layers(Path(config_path))
    config = loader.load_despite_faults(layers, locations.user_home(os.environ))
    sessions.close(Project.of(config, os.environ), [session], Terms("close"))


if __name__ == "__main__":
    _retire(*sys.argv[1:])
