"""Talks to a harness that runs as a server of JSON lines."""

import json
import subprocess
from contextlib import contextmanager

from tests.support.paths import MJ


@contextmanager
def conversation(box, *arguments):
    """Yields a function that sends one JSON line, and returns the first reply that matches."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([MJ, *arguments], env=box.env, cwd=box.cwd, **pipes) as process:

        def ask(message, **match):
            print(json.dumps(message), file=process.stdin, flush=True)
            return next(m for m in map(json.loads, process.stdout) if match.items() <= m.items())

        yield ask
        process.stdin.close()
        process.stdout.read()


def refresh_in_codex(ask):
    params = {"clientInfo": {"name": "test", "version": "1"}}
    ask({"id": 1, "method": "initialize", "params": params}, id=1)
    return lambda: ask({"id": 2, "method": "account/read", "params": {"refreshToken": True}}, id=2)
