"""Enough records that `mj usage` shares them among processes."""

import json
import sys

import pytest

from tests.support.usage import append, reply, stage, tokens

FILES, LINES = 4, 300
KILLED_PARTWAY = """
from mj.workflows.accounts.usage import index, reading
index._BATCH, parent, parse = 10, os.getpid(), reading.parse
def dying(line):
    if os.getpid() != parent and b'"1-250"' in line:
        os.kill(os.getpid(), signal.SIGKILL)
    return parse(line)
reading.parse = dying
"""


@pytest.mark.parametrize(
    "prelude",
    [KILLED_PARTWAY, "signal.signal(signal.SIGCHLD, signal.SIG_IGN)"],
    ids=["a worker is killed", "SIGCHLD is ignored"],
)
def test_each_request_counts_once(box, prelude):
    (home,) = stage(box, work="claude")
    for file in range(FILES):
        lines = (reply(f"{file}-{line}", padding="x" * 8000) for line in range(LINES))
        append(home / f"projects/-src/{file}.jsonl", *lines)
    program = f"import os, signal\nos.cpu_count = lambda: 2\n{prelude}\n"
    program += "from mj.cli.main import main\nmain()"
    report = json.loads(box.run(sys.executable, "-c", program, "usage", "--json").stdout)
    assert tokens(report["total"]) == (100 * FILES * LINES, 0, 0, 10 * FILES * LINES)
