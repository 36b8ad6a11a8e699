"""A client of the Agent Client Protocol.

async with connect(argv, variables, cwd) as agent:
    session = await agent.new_session(cwd)
    await session.choose(MODEL, "opus")
    reply = await session.prompt("Hello")
"""

import asyncio
import json
import logging
import os
import re
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from mj.providers.acp_options import Option, find_option, note_choice, text_at
from mj.schema import strict_json
from mj.schema.values import Table, lookup, table_at, tables
from mj.schema.version import VERSION

_SIGN_IN_NEEDED = -32000
_REAPING_SECONDS = 2
_MAX_LINE = 64 << 20

# Its log quotes the agent's messages, which can hold a secret.
logging.getLogger("acp").addHandler(logging.NullHandler())


class AcpError(Exception):
    """Its text is mj's own, since an agent's can quote a secret."""


class Refused(AcpError):
    def __init__(self, reason: str, error: RequestError | None = None) -> None:
        super().__init__(reason)
        self.code = error.code if error else None
        # The HTTP status of a refused login or a rate limit, if the agent's text names one.
        found = error and re.search(r"\b(401|403|429)\b", f"{error} {error.data}")
        self.status = int(found[1]) if found else None


class SignInNeeded(Refused):
    pass


@dataclass(frozen=True)
class Reply:
    text: str
    stop_reason: str | None


@dataclass
class Session:
    agent: Agent
    id: str
    # The reply that opened it, kept up to date.
    state: Table
    # Hears every `session/update`.
    on_update: Callable[[Table], None] = lambda update: None
    # Says whether a tool call that asks for permission may run.
    permit: Callable[[Table], bool] = lambda tool_call: False
    said: list[str] = field(default_factory=list)

    def option(self, name: str) -> Option | None:
        return find_option(self.state, name)

    async def choose(self, name: str, value: str) -> None:
        """Choose the model first: it decides which efforts there are."""
        if (option := self.option(name)) is None or value not in option.values:
            raise AcpError(f"it does not offer `{value}`")
        if value != option.current:
            reply = await self.agent.call(*option.request(self.id, value))
            note_choice(self.state, option, value, reply)

    async def prompt(self, text: str) -> Reply:
        self.said.clear()
        turn = {"sessionId": self.id, "prompt": [{"type": "text", "text": text}]}
        reply = await self.agent.call("session/prompt", turn)
        return Reply("".join(self.said), text_at(reply, "stopReason"))

    async def cancel(self) -> None:
        await self.agent.connection.send_notification("session/cancel", {"sessionId": self.id})

    def hear(self, update: Table) -> None:
        if update.get("sessionUpdate") == "agent_message_chunk":
            self.said.append(text_at(update, "content", "text") or "")
        elif options := tables(update, "configOptions"):
            self.state["configOptions"] = options
        self.on_update(update)

    def decide(self, request: Table) -> Table:
        wanted = "allow_once" if self.permit(table_at(request, "toolCall")) else "reject_once"
        for option in tables(request, "options"):
            if option.get("kind") == wanted:
                return {"outcome": "selected", "optionId": option.get("optionId")}
        return {"outcome": "cancelled"}


@dataclass
class _Lines:
    """The library's own transport reads a line of any length, and gives up at some odd ones."""

    writer: asyncio.StreamWriter
    reader: asyncio.StreamReader

    async def send(self, message: Table) -> None:
        self.writer.write(json.dumps(message).encode() + b"\n")
        await self.writer.drain()

    async def receive(self) -> Table | None:
        with suppress(ValueError):  # The line is too long.
            while line := await self.reader.readline():
                if message := table_at(strict_json.decode(line)):
                    if "error" in message:
                        message["error"] = table_at(message, "error")
                    return message
        return None

    async def close(self) -> None:
        self.writer.close()


class Agent:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        self.connection = Connection(self._answer, _Lines(process.stdin, process.stdout))
        # The reply to `initialize`.
        self.greeting: Table = {}
        self._sessions: dict[str | None, Session] = {}
        self._show_link: Callable[[str, str], None] | None = None

    @property
    def login_methods(self) -> list[Table]:
        return [method for method in tables(self.greeting, "authMethods") if text_at(method, "id")]

    async def call(self, method: str, parameters: Table) -> Table:
        try:
            return table_at(await self.connection.send_request(method, parameters))
        except RequestError as error:
            if error.code == _SIGN_IN_NEEDED and method != "authenticate":
                raise SignInNeeded("it is not signed in", error) from None
            code = f" with error {error.code}" if type(error.code) is int else ""
            raise Refused(f"it refused `{method}`{code}", error) from None
        except OSError:
            raise AcpError(f"it ended without answering `{method}`") from None

    async def authenticate(self, method: str, show_link: Callable[[str, str], None]) -> None:
        """`show_link` gets a message and the address of a page that the person is to open."""
        self._show_link = show_link
        await self.call("authenticate", {"methodId": method})

    async def new_session(self, cwd: str, mcp_servers: Sequence[Table] = ()) -> Session:
        state = await self.call("session/new", {"cwd": cwd, "mcpServers": list(mcp_servers)})
        if not (name := text_at(state, "sessionId")):
            raise AcpError("it opened no session")
        session = self._sessions[name] = Session(self, name, state)
        return session

    async def _answer(self, method: str, parameters: Any, is_notification: bool) -> Table | None:
        session = self._sessions.get(text_at(parameters, "sessionId"))
        if session and method == "session/update":
            session.hear(table_at(parameters, "update"))
        elif session and method == "session/request_permission":
            return {"outcome": session.decide(parameters)}
        elif method == "elicitation/create":
            if not self._show_link or not (url := text_at(parameters, "url")):
                return {"action": "decline"}
            self._show_link(text_at(parameters, "message") or "", url)
            return {"action": "accept"}
        elif not is_notification:
            raise RequestError.method_not_found(method)
        return None


@asynccontextmanager
async def connect(
    argv: Sequence[str],
    variables: Mapping[str, str],
    cwd: str,
    *,
    seconds: float | None = None,
    grace: float = 10,
) -> AsyncIterator[Agent]:
    """Start an agent. It ends with the block or after `seconds`, with all that it started.

    It has `grace` seconds to end by itself, in which an `mj run` brings its logins home.
    """
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, env=variables, cwd=cwd, stdin=pipe, stdout=pipe, stderr=nowhere,
            start_new_session=True, limit=_MAX_LINE,
        )  # fmt: skip
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else "a variable cannot be encoded"
        raise AcpError(f"it cannot be started: {why}") from None
    agent = Agent(process)
    try:
        async with asyncio.timeout(seconds):
            agent.greeting = await agent.call("initialize", _GREETING)
            if lookup(agent.greeting, "protocolVersion") != PROTOCOL_VERSION:
                raise AcpError(f"it does not speak version {PROTOCOL_VERSION} of the protocol")
            yield agent
    except TimeoutError:
        if seconds is None:
            raise
        raise AcpError(f"it did not answer in {seconds:g} seconds") from None
    finally:
        await _end(process, agent.connection, grace)


_GREETING = {
    "protocolVersion": PROTOCOL_VERSION,
    "clientInfo": {"name": "mj", "version": VERSION},
    # Without these, agents keep some of their ways to sign in to themselves.
    "clientCapabilities": {"auth": {"terminal": True}, "elicitation": {"url": {}}},
}


async def _end(process: asyncio.subprocess.Process, connection: Connection, grace: float) -> None:
    def send(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)

    assert process.stdin
    try:
        send(signal.SIGTERM)
        process.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), grace)
    finally:
        send(signal.SIGKILL)
    with suppress(OSError):
        async with asyncio.timeout(_REAPING_SECONDS):
            await process.wait()
            await connection.close()
