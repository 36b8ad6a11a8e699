"""A child: a session as `mj new` makes one, run by `mj run --acp`, and retired at its end."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mj.providers.acp import AcpError, Session, connect
from mj.providers.acp_options import EFFORT, MODE, MODEL, text_at
from mj.reconciler import nesting
from mj.reconciler.apply import Terms
from mj.reconciler.host import safe
from mj.reconciler.project import Project
from mj.reconciler.state import HomeId
from mj.renderers.harnesses.seating import seating_for
from mj.schema.diagnostics import Fault
from mj.schema.facts import Network
from mj.schema.profiles import LOCALHOST
from mj.schema.seats import Access, child_id
from mj.schema.values import Table, tables
from mj.workflows import sessions
from mj.workflows.seats import keeper
from mj.workflows.seats.parent import Parent, project_folders
from mj.workflows.seats.roster import Roster, bind
from mj.workflows.seats.rules import Candidate

_OPENING_SECONDS = 180
_MAX_REFUSALS = 8
_REFUSED = "That is more than you may do. Go on without it."


class Failed(Exception):
    """Its text is mj's own."""


@dataclass
class Child:
    id: str
    seated: Candidate
    access: Access
    session: Session
    # What goes before the first prompt.
    preface: str = ""
    has_acted: bool = False
    # Which of its requests for permission are granted.
    grants: Callable[[Table], bool] = lambda tool_call: False
    refusals: int = 0
    has_failed: bool = False
    # By id. A request for permission need not repeat the kind of its call.
    kinds: dict[str | None, str | None] = field(default_factory=dict)

    async def ask(self, text: str) -> str:
        preface, self.preface = self.preface, ""
        self.refusals, heard = 0, 0
        reply = await self.session.prompt(preface + text)
        # Some harnesses take a refusal for the end of the turn.
        while reply.stop_reason == "cancelled" and heard < self.refusals <= _MAX_REFUSALS:
            heard = self.refusals
            reply = await self.session.prompt(_REFUSED)
        if self.has_failed:
            raise AcpError("its provider answered with an error")
        if reply.stop_reason != "end_turn":
            raise AcpError("it stopped before the end of its turn")
        return reply.text

    def permit(self, tool_call: Table) -> bool:
        kind = self.kinds.get(text_at(tool_call, "toolCallId"))
        is_granted = self.grants({"kind": kind} | tool_call)
        self.refusals += not is_granted
        return is_granted

    def hear(self, update: Table) -> None:
        self.has_failed |= seating_for(self.seated.row.kind).is_failure(update)
        if update.get("sessionUpdate") == "tool_call":
            self.has_acted = True
            self.kinds[text_at(update, "toolCallId")] = text_at(update, "kind")
            # The report is what it says after its last step.
            self.session.said.clear()


@dataclass(frozen=True)
class Bench:
    """From which children are called up, for one workspace."""

    project: Project
    cwd: Path
    network: Network
    roster: Roster
    parent: str | None

    @classmethod
    def of(
        cls,
        project: Project,
        parent: Parent | None,
        cwd: Path,
        seats: Sequence[str] | None,
        network: Network = Network.FAMILIAR,
    ) -> "Bench":
        project = parent.for_children() if parent else project
        profile, name = (parent.session.profile, parent.session.id) if parent else (None, None)
        roster = bind(project, network, cwd, only=seats, parent=profile)
        return cls(project, cwd, network, roster, name)

    @asynccontextmanager
    async def child(
        self, seats: Sequence[str], access: Access, prompt: str
    ) -> AsyncIterator[tuple[Child, str]]:
        """The first candidate for `seats` that answers `prompt`, and its answer."""
        bindings = [self.roster.bindings[seat] for seat in seats]
        reasons = [binding.why for binding in bindings if not binding.candidates]
        for candidate in (one for binding in bindings for one in binding.candidates):
            async with AsyncExitStack() as stack:
                child = None
                try:
                    child = await self._start(stack, seats[0], candidate, access)
                    answer = await child.ask(prompt)
                except (AcpError, Fault, TimeoutError) as error:
                    why = error.args[0] if error.args else "it did not start in time"
                    reasons.append(f"`{candidate.row.profile}` failed: {why}")
                    if child and child.has_acted and child.access != "read":
                        reasons.append("it may have changed files already")
                        break
                    continue
                yield child, answer
                return
        raise Failed("; ".join(reasons))

    async def _start(
        self, stack: AsyncExitStack, seat: str, candidate: Candidate, wanted: Access
    ) -> Child:
        project, row, seating = self.project, candidate.row, seating_for(candidate.row.kind)
        access = self.roster.access(row.profile, wanted)
        home = HomeId(child_id(seat, access, os.urandom(4)), row.kind)
        variables = project.environ | nesting.record({}, {}, set(project.outer_secrets))
        variables["MJ_DATA_DIR"] = str(project.data)
        await stack.enter_async_context(keeper.keeping(project, home, variables))
        making = asyncio.create_task(asyncio.to_thread(self._make, home, row.profile))
        # A thread cannot be cancelled, and the keeper must come after it.
        stack.push_async_callback(asyncio.wait, [making])
        await asyncio.shield(making)

        argv = [*keeper.PYTHON, "mj", "run", "-c", str(project.config.path), "--acp", home.session]
        argv += ["--offline"] * (self.network is Network.OFFLINE)
        if access != "full":
            variables = variables | seating.confining_variables(project_folders(self.cwd))
        async with asyncio.timeout(_OPENING_SECONDS):
            started = connect(keeper.noting_pid(project, home, argv), variables, str(self.cwd))
            session = await (await stack.enter_async_context(started)).new_session(str(self.cwd))
            await session.choose(MODEL, row.model)
            if candidate.effort:
                await session.choose(EFFORT, candidate.effort)
            await session.choose(MODE, seating.modes[access])
        child = Child(home.session, candidate, access, session)
        session.on_update, session.permit = child.hear, child.permit
        if access == "full":
            child.grants = lambda tool_call: True
        elif access == "edit" and seating.asks_to_edit:
            child.grants = partial(is_edit_inside, self.cwd)
        child.preface = self._preface(home, access)
        return child

    def _make(self, home: HomeId, profile: str) -> None:
        project = self.project
        plan = sessions.new(project, home.session, profile, LOCALHOST, self.network, Terms("new"))
        sessions.require_usable(project, plan.sessions[-1], plan)
        if self.parent:
            project.state.add_child(home.session, self.parent)

    def _preface(self, home: HomeId, access: Access) -> str:
        if access == "full":
            return ""
        may = "read files, and change nothing" if access == "read" else "edit files in it"
        parts = [
            f"Your workspace is {self.cwd}. You may {may}. Nobody is there to grant more: if "
            "you need more, say so. Follow the workspace's AGENTS.md or CLAUDE.md, if it has one."
        ]
        if name := seating_for(home.kind).unread_instructions:
            raw = safe.read(self.project.home(home), name) or b""
            parts.append(raw.decode(errors="replace").strip())
        return "".join(f"{part}\n\n" for part in parts if part)


def is_edit_inside(cwd: Path, tool_call: Table) -> bool:
    """Hidden folders are left out: git and the harnesses run what they find in theirs."""
    named = [text_at(location, "path") or "/" for location in tables(tool_call, "locations")]
    paths = [Path(os.path.realpath(cwd / name)) for name in named if "\0" not in name]
    return (
        tool_call.get("kind") == "edit"
        and 0 < len(paths) == len(named)
        and all(
            path.is_relative_to(cwd) and "/." not in f"/{path.relative_to(cwd)}" for path in paths
        )
    )
