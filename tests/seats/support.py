import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.acp_agent import StandIn
from tests.support.paths import MJ
from tests.support.sandbox import write

PROFILES = """
[profiles.codex]
kind = "codex"
quota = false
[profiles.claude]
kind = "claude"
quota = false
"""
CLEAN = ("", '{"findings": []}')


def found(*titles):
    findings = [{"file": "a.py", "line": 1, "severity": "low", "title": title} for title in titles]
    return f"Here they are:\n```json\n{json.dumps({'findings': findings})}\n```"


def verdicts(*holding):
    return json.dumps({"verdicts": [{"id": n, "holds": h} for n, h in enumerate(holding, 1)]})


class Agent(StandIn):
    def __init__(self, box, name, *models):
        super().__init__(box, name)
        self.path.write_text(
            f"#!{sys.executable} -IS\n{Path(__file__).with_name('agent.py').read_text()}"
        )
        self.models = models
        self.answers(CLEAN)

    def answers(self, *answers):
        self.behave(models=self.models, answers=answers)

    def turns(self):
        return self.log("turn")


def team(box, tables="", profiles=PROFILES):
    """Two profiles, and a repository with one new file. Returns the two ACP servers."""
    box.config(f"{tables}\n{profiles}")
    box.run("git", "init", "-q")
    write(box.cwd / "a.py", "first\n")
    return Agent(box, "codex-acp", "big", "small"), Agent(box, "claude-agent-acp", "opus", "haiku")


def open_sessions(box):
    return {row["id"] for row in box.json("plan")["sessions"]}


@contextmanager
def serving(box, session="codex"):
    """mj-agents in a session: its process, and a function that calls a tool as Codex does."""
    command = [MJ, "exec", session, "--", MJ, "serve-agents"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env=box.env, cwd=box.cwd, start_new_session=True, **pipes
    ) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            return "id" in message and json.loads(server.stdout.readline())["result"]

        def call(name, sandbox="workspace-write", **arguments):
            meta = {"x-codex-turn-metadata": {"sandbox_mode": sandbox}}
            params = {"name": name, "arguments": arguments, "_meta": meta}
            result = send(id=1, method="tools/call", params=params)
            text = result["content"][0]["text"]
            return text if result.get("isError") or name == "ask_oracle" else json.loads(text)

        client = {"name": "test", "version": "1"}
        greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        send(id=0, method="initialize", params=greeting)
        send(method="notifications/initialized")
        yield server, call
