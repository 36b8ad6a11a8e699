"""The rows that time what seats add to a turn, with ACP agents that answer at once."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.result import Result
from tests.seats.support import serving, team
from tests.support.sandbox import Sandbox, write

FILES = 5000


def seats(bench):
    box = Sandbox(Path(tempfile.mkdtemp(dir=bench.root)))
    team(box, '[team]\npreset = "codex+claude"')
    for number in range(FILES):
        write(box.cwd / f"{number % 50}/{number}.txt", str(number))
    box.run("git", "add", ".")
    box.apply()
    box.mj("roster")

    def timed(job):
        times = []
        for _ in range(bench.repeat):
            start = time.perf_counter()
            job()
            times.append((time.perf_counter() - start) * 1000)
        return median(times)

    def hooks():
        for event in ("UserPromptSubmit", "Stop"):
            payload = json.dumps({"hook_event_name": event, "session_id": "c"})
            box.mj("stop-hook", env={"MJ_SESSION_ID": "codex"}, stdin=payload)

    def delegate():
        name = call("spawn", task="Go")["agent"]
        if not call("wait")[0]["reports"]:
            sys.exit("the sub-agent gave no report")
        call("close", agent=name)

    yield Result("Roster of a team, from cached lists", timed(lambda: box.mj("roster")))
    yield Result(f"Both hooks of a turn that changes none of {FILES:,} files", timed(hooks))
    with serving(box) as (_, call):
        yield Result("A sub-agent, from spawn to its retirement", timed(delegate))
