"""How a harness writes an MCP server in its settings."""

from collections.abc import Iterator
from typing import NamedTuple

from mj.renderers.choices import found_at
from mj.schema.values import Key, Table


class ServerForm(NamedTuple):
    # The table of servers, and its file if that is not the main settings file.
    key: Key
    file: str | None = None
    # Where else in that file the harness's own commands add servers.
    other_keys: tuple[Key, ...] = ()
    # The fields that say which transport it is.
    stdio: Table = {}
    http: Table = {}
    environment: str = "env"
    headers: str = "headers"
    # Whether `command` is an array that holds the arguments too.
    joins_arguments: bool = False
    # Further fields for a server of mj's own: its tools are plain ones, and may take an hour.
    own: Table = {}

    # What stands before a variable's name in a string that the harness expands. `}` ends it.
    reference: str | None = None
    # Without that, the fields that name variables: for a bearer token, for whole headers, and
    # for what a command is given. With `inherits`, a command is given them all.
    bearer_variable: str | None = None
    header_variables: str | None = None
    forwarded_variables: str | None = None
    inherits: bool = False

    @property
    def naming_variables(self) -> set[str | None]:
        return {self.bearer_variable, self.header_variables, self.forwarded_variables}

    def found_in(self, settings: Table) -> Iterator[tuple[Key, Table]]:
        for table in (self.key, *self.other_keys):
            for key, server in found_at(settings, (*table, "*")):
                if isinstance(server, dict) and server.keys() & {"command", "url"}:
                    yield key, server
