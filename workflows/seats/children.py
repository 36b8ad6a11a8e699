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
from mj.renderers import compiler
from mj.renderers.harnesses.seating import seating_for
from mj.renderers.harnesses.seating.base import Seating
from mj.renderers.harnesses.seating.limits import Limits
from mj.schema import documents
from mj.schema.diagnostics import Fault
from mj.schema.facts import Network
from mj.schema.profiles import LOCALHOST
from mj.schema.seats import Access, child_id
from mj.schema.values import Table
from mj.workflows import sessions
from mj.workflows.seats import keeper
from mj.workflows.seats.parent import Parent, project_folders
from mj.workflows.seats.roster import Roster, bind
from mj.workflows.seats.rules import Candidate
from mj.workflows.seats.workspace import holding_places, is_edit_inside, is_read_inside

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
        # JSON can hold half a character, which no one can print.
        return reply.text.encode(errors="replace").decode()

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
    limits: Limits

    @classmethod
    def of(
        cls,
        project: Project,
        parent: Parent | None,
        cwd: Path,
        seats: Sequence[str],
        network: Network = Network.FAMILIAR,
    ) -> Bench:
        roster = bind(project, network, cwd, parent, seats)
        if not parent:
            return cls(project, cwd, network, roster, None, Limits())
        return cls(parent.for_children, cwd, network, roster, parent.session.id, parent.limits(cwd))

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
        if access == "edit" and self.limits.unwritable:
            stack.enter_context(holding_places(project, self.cwd, self.limits))
        await stack.enter_async_context(keeper.keeping(project, home, variables))
        making = asyncio.create_task(asyncio.to_thread(self._make, home, row.profile, access))
        # A thread cannot be cancelled, and the keeper must come after it.
        stack.push_async_callback(asyncio.wait, [making])
        mode = await asyncio.shield(making)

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
            await session.choose(MODE, mode)
        child = Child(home.session, candidate, access, session)
        session.on_update, session.permit = child.hear, child.permit
        child.grants = partial(self._grants, seating, access)
        child.preface = self._preface(home, access)
        return child

    def _grants(self, seating: Seating, access: Access, tool_call: Table) -> bool:
        if access == "full":
            return True
        if tool_call.get("kind") == "read":
            return seating.asks_to_read and is_read_inside(self.cwd, self.limits, tool_call)
        return access == "edit" and seating.asks_to_edit and is_edit_inside(self.cwd, tool_call)

    def _make(self, home: HomeId, profile: str, access: Access) -> str:
        """Returns the mode in which it is to run."""
        project, seating = self.project, seating_for(home.kind)
        plan = sessions.new(project, home.session, profile, LOCALHOST, self.network, Terms("new"))
        sessions.require_usable(project, plan.sessions[-1], plan)
        if self.parent:
            project.state.add_child(home.session, self.parent)
        return seating.mode({} if access == "full" else self._limit(home, profile, access), access)

    def _limit(self, home: HomeId, profile: str, access: Access) -> Table:
        """Limits depend on the parent and the workspace, so they are the session's own settings."""
        draft = compiler.resolve(profile, self.project.surroundings())
        root, name = self.project.home(home), draft.main_document
        syntax = draft.documents[name].syntax if name else "json"
        raw = safe.read(root, name) if name else None
        staged = documents.parse(raw or b"", syntax, Path(root, name)).value
        settings = seating_for(home.kind).limited(staged, access, self.limits, self.cwd)
        if settings is None:
            raise AcpError("it cannot be kept from the files that its parent may not touch")
        if settings != staged:
            safe.replace(root, name, documents.dump(settings, syntax), durable=False)
        return settings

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
