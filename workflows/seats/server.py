"""The `mj-agents` MCP server."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from mj.reconciler.project import Project
from mj.renderers.declared.seats import SERVER, tools_of
from mj.schema.diagnostics import Fault
from mj.schema.values import Table
from mj.workflows.seats.children import Failed
from mj.workflows.seats.delegation import Crew
from mj.workflows.seats.parent import Parent

Message = Annotated[str, Field(min_length=1, max_length=200_000)]
Call = Context[Any, Any]


@contextmanager
def _as_tool_error() -> Iterator[None]:
    try:
        yield
    except (Failed, Fault) as error:
        raise ToolError(error.args[0]) from None


def _meta(context: Call) -> Table:
    return dict(context.request_context.meta or {})


def serve(project: Project, environ: Mapping[str, str], cwd: Path) -> None:
    session = Parent.required(project, environ).session
    crew = Crew(lambda: Parent.required(project.reopen(), environ), cwd)

    async def spawn(
        task: Message,
        context: Call,
        task_type: Literal["straightforward", "subtle"] = "straightforward",
        read_only: bool = False,
    ) -> str:
        """Start a sub-agent on a task, and return at once. It shares your workspace and knows
        nothing of your conversation, so say all that it needs. It may do no more than you may do
        unasked: with the access `read` it cannot edit, and with `edit` it may be unable to run
        commands. Get its report with `wait`."""
        with _as_tool_error():
            return json.dumps(crew.spawn(task_type, task, _meta(context), read_only=read_only))

    async def list_agents() -> str:
        """List the open sub-agents and their states."""
        return json.dumps(crew.statuses())

    async def wait(
        agents: tuple[str, ...] = (), seconds: Annotated[float, Field(ge=0, le=1500)] = 600
    ) -> str:
        """Wait until one of these sub-agents, by default any, has a report or has failed. Returns
        the state of each, with its new reports."""
        with _as_tool_error():
            return json.dumps(await crew.wait(agents, seconds), ensure_ascii=False)

    async def send(agent: str, message: Message, context: Call) -> str:
        """Give a sub-agent a further message. One that is working takes it up after its report."""
        with _as_tool_error():
            return json.dumps(crew.send(agent, message, _meta(context)))

    async def close(agent: str) -> str:
        """End a sub-agent, even if it is working, and free its place."""
        with _as_tool_error():
            return json.dumps(await crew.close(agent), ensure_ascii=False)

    async def ask_oracle(question: Message) -> str:
        """Ask a strong model a question, and wait for its answer. It can read the workspace and
        cannot change it. It knows nothing of your conversation or of earlier questions."""
        with _as_tool_error():
            return await crew.ask_oracle(question)

    server = MCPServer(SERVER, log_level="ERROR")
    offered = tools_of(project.config, session.profile, session.placement)
    for tool in (spawn, list_agents, wait, send, close, ask_oracle):
        if tool.__name__ in offered:
            server.add_tool(tool, structured_output=False)

    async def main() -> None:
        try:
            await server.run_stdio_async()
        finally:
            await crew.close_all()

    # A signal ends it at once, and each child's keeper sees to the rest.
    asyncio.run(main())
