"""An editor's side of `mj run --acp`."""

import json
import subprocess

from tests.support.paths import MJ

MODES = {"mode": ["default", "acceptEdits", "plan", "auto", "bypassPermissions"]}


def talk(box, method="session/new", session="work", then="", program=(MJ,)):
    """The reply to one request, after which the editor gets only `then`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [*program, "run", "--acp", session]
    with subprocess.Popen(command, env=box.env, cwd=box.cwd, **pipes) as mj:
        request = {"id": 1, "method": method, "params": {"sessionId": "s"}}
        print(json.dumps(request), file=mj.stdin, flush=True)
        assert mj.stdout.readline() == "A banner, which is no JSON\n"
        reply = json.loads(mj.stdout.readline())
        mj.stdin.close()
        assert (reply["id"], method_in(mj.stdout.read()), mj.wait()) == (1, then, 0)
    return reply


def method_in(text):
    return text and json.loads(text)["method"]


def option(reply, name):
    return next(one for one in reply["result"]["configOptions"] if one["id"] == name)
