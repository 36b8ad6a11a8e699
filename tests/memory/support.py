"""A client of mj-memory, and made-up records for it to read."""

import json
import subprocess
from contextlib import contextmanager

from tests.support.paths import MJ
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

    def __init__(self, process):
        self.process = process
        client = {"name": "test", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method, **params):
        self._send(id=1, method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]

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
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    env = env | {"MJ_SESSION_ID": session}
    with subprocess.Popen([MJ, "serve-memory"], env=env, cwd=cwd, **pipes) as process:
        try:
            yield Client(process)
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
