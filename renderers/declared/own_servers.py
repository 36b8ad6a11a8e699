"""The MCP servers that mj itself is, staged like a declared one and allowed without asking."""

import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from mj.renderers.declared import servers
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.schema.declarations import Server
from mj.schema.values import Table, layer

# Set at launch, because the staged files must be the same whichever way mj was started.
PYTHON = "MJ_PYTHON"
# For a shell. -P keeps the current directory, which is anyone's repository, off the import path.
MJ = f'exec "${PYTHON}" -P -m mj'
_COMMAND = ("/bin/sh", "-c", f'{MJ} "$@"', "mj")
_VARIABLES = (
    *(PYTHON, "MJ_SESSION_ID", "MJ_CONFIG_DIR", "MJ_CONFIG_FILE", "MJ_DATA_DIR"),
    "MJ_OUTER_ENVIRONMENT",
)


def missing_extra(name: str) -> tuple[str, str] | None:
    """The cause and the remedy, if the server cannot start."""
    cause = f"the {name} server needs the `mcp` package, which is not installed"
    remedy = "Add the `seats` extra: run `pip install '.[seats]'` in your clone of mj."
    return None if find_spec("mcp") else (cause, remedy)


def stage(
    draft: Draft,
    harness: Harness,
    name: str,
    arguments: Sequence[str],
    tools: Sequence[str],
    variables: Iterable[str] = (),
) -> bool:
    """Stage a server that runs `mj ARGUMENTS`. False if the harness's home cannot hold one.

    `variables` are those that it needs besides mj's own, for a harness that passes on only some.
    """
    form = harness.servers
    if not form or not (form.reference or form.forwarded_variables or form.inherits):
        return False
    server = Server(command=_COMMAND[0], args=[*_COMMAND[1:], *arguments])
    table = {key: value for key, value in servers.stdio(form, server, {}).items() if value}
    if form.forwarded_variables:
        table[form.forwarded_variables] = sorted({*_VARIABLES, *variables})
    servers.put(draft, form, name, layer(table, form.own))
    main = draft.main_document
    draft.revise(main, harness.allowing(draft.documents[main].value, name, tools))
    draft.variables[PYTHON] = sys.executable
    return True


def is_own(server: Table) -> bool:
    """By what it runs, since any server can take any name."""
    command, arguments = server.get("command"), server.get("args")
    words = [command, *arguments] if isinstance(arguments, list) else command
    is_altered = any(server.get(key) for key in ("env", "environment", "url"))
    return isinstance(words, list) and tuple(words[: len(_COMMAND)]) == _COMMAND and not is_altered
