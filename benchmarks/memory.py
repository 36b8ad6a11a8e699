"""Rows for mj-memory: building its index of Claude Code and Codex records, and searching it."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.result import Result
from benchmarks.scene import Shell
from benchmarks.usage import KINDS, Records
from tests.memory.support import said, serving
from tests.support.usage import append

BYTES, FILES = 10**8, 200


def search(bench):
    with tempfile.TemporaryDirectory(dir=bench.root) as folder:
        yield from _rows(Shell(Path(folder)), bench.repeat)


def _timed(call, **arguments):
    started = time.perf_counter()
    reply = call(**arguments)
    return (time.perf_counter() - started) * 1000, reply


def _rows(shell, repeat):
    profile = '[profiles.{0}]\nkind = "{0}"\nmemory = {{ share_with = ["claude"] }}\n'
    (shell.root / "config.toml").write_text("".join(map(profile.format, KINDS)))
    shell.run("mj apply")
    homes = {kind: shell.out / f"mj/tree/default/homes/{kind}/{kind}" for kind in KINDS}
    records = Records(homes)
    paths = [records.conversation(KINDS[number % 2], BYTES // FILES) for number in range(FILES)]
    what = "`mj-memory`, 100 MB of transcripts"
    with serving(shell.env, "claude", shell.root) as memory:
        total, reply = _timed(memory.search_sessions)
        while "not indexed yet" in str(reply.get("warnings")):
            more, reply = _timed(memory.search_sessions)
            total += more
        yield Result(f"{what}, building the index", total)
        rare, common = [], []
        for number in range(repeat):
            append(paths[0], said(f"walrus{number}"))
            ms, reply = _timed(memory.search_sessions, query=f"walrus{number}")
            if [row["id"] for row in reply["sessions"]] != [f"claude/{paths[0].stem}"]:
                sys.exit("the search did not find the new turn")
            rare.append(ms)
            common.append(_timed(memory.search_sessions, query=records.text.split()[9000])[0])
        yield Result(f"{what}, finding one new turn", median(rare))
        yield Result(f"{what}, searching for a common word", median(common))
