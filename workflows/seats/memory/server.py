"""Offers the tools over MCP, on standard input and output."""

import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

lazy from mcp.server.mcpserver import MCPServer
lazy from mcp.server.mcpserver.exceptions import ToolError
lazy from mcp.types import ToolAnnotations

from mj.reconciler.project import Project
from mj.renderers.declared.memory import SERVER, TOOLS
from mj.renderers.declared.own_servers import missing_extra
from mj.schema.diagnostics import Fault, Rule, fault
from mj.schema.values import Table
from mj.workflows.seats.memory import history
from mj.workflows.seats.memory.caller import Caller
from mj.workflows.seats.memory.history import History
from mj.workflows.seats.memory.indexing import NOTICE
from mj.workflows.seats.memory.notes import Notes
from mj.workflows.seats.memory.provenance import Provenance

_INSTRUCTIONS = (
    "Past conversations, and notes on this project. Call list_notes when you start a task, and "
    "keep what later sessions should know with write_note. Use search_sessions when earlier work "
    "may hold the answer, and trace_file or blame_file to learn why code is as it is. While a "
    "reply has `next`, add its fields to the same arguments for more."
)


def serve(
    project: Project, environ: Mapping[str, str], folder: Path, staged_for: str | None
) -> None:
    if missing := missing_extra(SERVER):
        raise fault(Rule.CANNOT_LAUNCH, *missing)
    caller = Caller.of(project, environ, folder, staged_for)
    server = MCPServer(SERVER, instructions=_INSTRUCTIONS, log_level="WARNING")
    for name in TOOLS:
        hints = ToolAnnotations(read_only_hint=name != "write_note", open_world_hint=False)
        server.add_tool(_tool(caller, name), name, annotations=hints, structured_output=False)
    server.run()


def _tool(caller: Caller, name: str) -> Callable[..., str]:
    """A function with the arguments and the description of the method of that name."""

    def tool(**arguments: Any) -> str:
        try:
            reply = _answer(caller.again(), name, arguments)
        except Fault as failure:
            raise ToolError(
                " ".join(f"{d.cause}. {d.remedy}" for d in failure.diagnostics)
            ) from None
        except OSError as error:
            raise ToolError(f"{error.strerror}. Check the free space and permissions.") from None
        return json.dumps({"notice": NOTICE, **reply}, ensure_ascii=False)

    method = next(vars(kind)[name] for kind in (History, Provenance, Notes) if name in vars(kind))
    _, *parameters = inspect.signature(method).parameters.values()
    vars(tool)["__signature__"] = inspect.Signature(parameters)
    tool.__name__, tool.__doc__ = name, inspect.getdoc(method)
    return tool


def _answer(caller: Caller, name: str, arguments: Table) -> Table:
    # Notes need no index, so they never wait for one.
    if name in vars(Notes):
        return dict(getattr(Notes(caller), name)(**arguments))
    with history.opened(caller) as (past, warnings):
        tools = past if name in vars(History) else Provenance(past)
        return ({"warnings": warnings} if warnings else {}) | dict(
            getattr(tools, name)(**arguments)
        )
