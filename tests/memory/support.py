"""A client of mj-memory, and made-up records for it to read."""

import json
import subprocess
from contextlib import contextmanager

from tests.support import forking
from tests.support.paths import MJ
from tests.support.sandbox import Sandbox
from tests.support.usage import AT, append

PROFILES = """
[profiles.work]
kind = "claude"
memory = true
[profiles.personal]
kind = "claude"
memory = true
"""
SECOND = '[sessions.second]\nprofile = "work"\n'


class Refused(Exception):
    pass


class Client:
    """Calls a tool as a method, and returns the JSON of its reply."""

    def __init__(self, requests, replies):
        self._requests, self._replies = requests, replies
        client = {"name": "test", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._requests, flush=True)

    def request(self, method, **params):
        self._send(id=1, method=method, params=params)
        return json.loads(self._replies.readline())["result"]

    def __getattr__(self, tool):
        def call(**arguments):
            result = self.request("tools/call", name=tool, arguments=arguments)
            (part,) = result["content"]
            if result.get("isError"):
                raise Refused(part["text"])
            return json.loads(part["text"])

        return call

    def found(self, query="", **more):
        return [row["id"] for row in self.search_sessions(query=query, **more)["sessions"]]

    def pages(self, tool, **arguments):
        following = {}
        while following is not None:
            yield (reply := getattr(self, tool)(**arguments, **following))
            following = reply["next"]


@contextmanager
def serving(env, session, cwd):
    env = env | {"MJ_SESSION_ID": session}
    start = forking.serve_mcp if Sandbox.forks and forking.can_fork(env) else _real_process
    with start(["serve-memory"], env=env, cwd=cwd) as pipes:
        yield Client(*pipes)


@contextmanager
def _real_process(args, *, env, cwd):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([MJ, *args], env=env, cwd=cwd, **pipes) as process:
        try:
            yield process.stdin, process.stdout
        finally:
            process.kill()


def said(content, role="user", at=AT, cwd="/src/app"):
    """A line of a Claude Code transcript."""
    return {"type": role, "timestamp": at, "cwd": cwd, "message": {"content": content}}


def used(tool, output="done", *, failed=False, at=AT, **arguments):
    call = {"type": "tool_use", "id": "call", "name": tool, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "call", "content": output, "is_error": failed}
    return said([call], "assistant", at), said([result], at=at)


def home(box, session, kind="claude"):
    return box.data / "default/homes" / session / kind


def converse(box, session, name, *records):
    lines = (said(record) if isinstance(record, str) else record for record in records)
    return append(home(box, session) / f"projects/app/{name}.jsonl", *lines)


def commit(box, at="2027-01-03T00:00:00Z"):
    box.run("git", "init", "-q")
    box.run("git", "add", "-A")
    author = ("-c", "user.name=t", "-c", "user.email=t@example.test")
    box.run("git", *author, "commit", "-qm", "Change", env={"GIT_COMMITTER_DATE": at})
    return box.run("git", "rev-parse", "HEAD").stdout[:12]
