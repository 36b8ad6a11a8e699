"""Stands between an editor and an ACP agent, for what can only be said in the protocol."""

import json
import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from mj.providers.acp_options import Option, find_option, limit_models, note_choice, text_at
from mj.schema import strict_json
from mj.schema.values import Table, canonical, table_at, tables

_OPENING = ("session/new", "session/load", "session/resume", "session/fork")
_INTERNAL_ERROR = -32603
# What the agent left running can hold its output open.
_DRAIN_SECONDS = 2


@dataclass
class _Opening:
    """A reply that is held back until its session has the right options."""

    reply: Table
    session: str
    unchecked: list[str]
    # An editor drops news of a session that it has not heard of yet.
    news: list[Table] = field(default_factory=list)


class Relay:
    """Passes every line on. A session opens with one of the `required` values of each option."""

    def __init__(
        self,
        to_agent: BinaryIO,
        to_editor: BinaryIO,
        required: Mapping[str, Sequence[str]],
        models: Collection[str],
        servers: Sequence[Table] = (),
    ) -> None:
        self._to_agent, self._to_editor = to_agent, to_editor
        self._required, self._models, self._servers = required, models, servers
        self._writing = threading.Lock()
        # By request id: the editor's requests that open a session, and mj's own.
        self._opening: dict[str, str] = {}
        self._setting: dict[str, tuple[_Opening, Option, str]] = {}

    def from_editor(self, lines: BinaryIO) -> None:
        with suppress(OSError), self._to_agent:
            for line in lines:
                if (message := _parse(line)).get("method") in _OPENING:
                    session = text_at(message, "params", "sessionId") or ""
                    self._opening[canonical(message.get("id"))] = session
                    if self._servers and (given := table_at(message, "params")):
                        given["mcpServers"] = [*tables(given, "mcpServers"), *self._servers]
                        line = _encode(message)
                self._tell_agent(line)

    def from_agent(self, lines: BinaryIO) -> None:
        with suppress(OSError), lines:
            for line in lines:
                message = _parse(line)
                answered = "" if "method" in message else canonical(message.get("id"))
                if setting := self._setting.pop(answered, None):
                    self._carry_on(*setting, message)
                elif (asked := self._opening.pop(answered, None)) is not None:
                    session = text_at(message, "result", "sessionId") or asked
                    self._settle(_Opening(message, session, list(self._required)))
                elif opening := self._held_for(message):
                    opening.news.append(message)
                elif self._models and b'"configOptions"' in line and message:
                    self._tell_editor(message)
                else:
                    self._to_editor.write(line)
                self._to_editor.flush()

    def _held_for(self, message: Table) -> _Opening | None:
        session = None if "id" in message else text_at(message, "params", "sessionId")
        return next((held for held, *_ in self._setting.values() if held.session == session), None)

    def _settle(self, opening: _Opening) -> None:
        while opening.unchecked:
            values = self._required[name := opening.unchecked.pop()]
            option = find_option(table_at(opening.reply, "result"), name)
            if option and option.current not in values:
                value = next((value for value in values if value in option.values), values[0])
                method, parameters = option.request(opening.session, value)
                own = f"mj-{os.urandom(8).hex()}"
                self._setting[canonical(own)] = opening, option, value
                request = _encode({"id": own, "method": method, "params": parameters})
                # Off this thread: an agent that is busy writing may not be reading.
                threading.Thread(target=self._tell_agent, args=(request,), daemon=True).start()
                return
        for message in (opening.reply, *opening.news):
            self._tell_editor(message)

    def _carry_on(self, opening: _Opening, option: Option, value: str, reply: Table) -> None:
        if "error" in reply:
            why = f"mj: the agent refused to set `{option.category}` to `{value}`"
            error = {"code": _INTERNAL_ERROR, "message": why}
            self._tell_editor({"id": opening.reply.get("id"), "error": error})
            return
        note_choice(opening.reply["result"], option, value, reply.get("result"))
        self._settle(opening)

    def _tell_agent(self, line: bytes) -> None:
        # ValueError: the editor has left, and the pipe is closed.
        with self._writing, suppress(OSError, ValueError):
            self._to_agent.write(line)
            self._to_agent.flush()

    def _tell_editor(self, message: Table) -> None:
        for key in (("result",), ("params", "update")) if self._models else ():
            limit_models(table_at(message, *key), self._models)
        self._to_editor.write(_encode(message))


@contextmanager
def relaying(
    required: Mapping[str, Sequence[str]], models: Collection[str], servers: Sequence[Table] = ()
) -> Iterator[None]:
    """A child that is started in this block finds the relay on its standard input and output."""
    # On a terminal it is no editor that talks, but a person who signs in.
    if not (required or models or servers) or os.isatty(0):
        yield
        return
    editor_in, editor_out = os.dup(0), os.dup(1)
    (agent_in, to_agent), (from_agent, agent_out) = os.pipe(), os.pipe()
    for pipe, standard in ((agent_in, 0), (agent_out, 1)):
        os.dup2(pipe, standard)
        os.close(pipe)
    ends = os.fdopen(to_agent, "wb"), os.fdopen(os.dup(editor_out), "wb")
    relay = Relay(*ends, required, models, servers)
    threads = [
        threading.Thread(target=pump, args=(os.fdopen(source, "rb"),), daemon=True)
        for pump, source in ((relay.from_editor, os.dup(editor_in)), (relay.from_agent, from_agent))
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for saved, standard in ((editor_in, 0), (editor_out, 1)):
            os.dup2(saved, standard)
            os.close(saved)
        threads[1].join(_DRAIN_SECONDS)


def _parse(line: bytes) -> Table:
    return table_at(strict_json.decode(line))


def _encode(message: Table) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
