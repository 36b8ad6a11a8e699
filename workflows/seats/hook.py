"""The harness's hooks: note how a turn starts, and hold its end until it has been reviewed."""

import asyncio
import json
import os
import signal
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mj.providers.acp_options import text_at
from mj.providers.git import work_tree
from mj.reconciler.host import locks, safe
from mj.reconciler.project import Project
from mj.renderers.harnesses.seating.base import TOOL_STARTS, TURN_ENDS, TURN_STARTS
from mj.schema.diagnostics import Fault, Rule, fault
from mj.schema.values import Table, table_at
from mj.workflows.seats import prompts
from mj.workflows.seats.changes import Snapshots
from mj.workflows.seats.parent import Parent
lazy from mj.workflows.seats.review import review

_NOT_REVIEWED = "the change was not reviewed"
_RECORD = "turn.json"
_ABANDONED_SECONDS = 7 * 86400
# A harness that ends a hook for being late lets the turn go without a word.
_MARGIN_SECONDS = 45


@dataclass(frozen=True)
class Decision:
    # For the coder, whose turn then goes on.
    hold: str | None = None
    # For the person.
    note: str | None = None


@dataclass
class _Turn:
    root: str
    # Trees: as the turn began, and as it was last judged. Empty if there is no snapshot.
    start: str = ""
    judged: str = ""
    rounds: int = 0
    # Why the review did not run, once the coder has been told.
    failure: str | None = None


def handle(
    open_project: Callable[[], Project], environ: Mapping[str, str], payload: bytes
) -> Decision:
    event = _parsed(payload)
    try:
        return _answer(Parent.required(open_project(), environ), event)
    except (Fault, OSError) as error:
        # A harness takes a hook that fails for one that lets the turn end.
        if event.get("hook_event_name") != TURN_ENDS or "MJ_SESSION_ID" not in environ:
            raise
        why = f"{_NOT_REVIEWED}: {_cause(error)}"
        if event.get("stop_hook_active"):
            return Decision(note=f"mj: {why}.")
        return Decision(hold=prompts.not_reviewed(why))


def _cause(error: Fault | OSError) -> str:
    if isinstance(error, OSError):
        return error.strerror or "the sub-agents and the review took longer than a hook may"
    first = error.diagnostics[0]
    return f"{first.place}: {first.cause}" if first.place else first.cause


def _answer(parent: Parent, event: Table) -> Decision:
    project = parent.project
    name = event.get("hook_event_name")
    if name == TOOL_STARTS:
        parent.note_mode(
            text_at(event, "tool_use_id") or "", text_at(event, "permission_mode") or ""
        )
    if name not in (TURN_STARTS, TURN_ENDS) or not project.config.team.preset:
        return Decision()
    named = text_at(event, "cwd") or ""
    cwd = Path(os.path.abspath(named if os.path.isdir(named) else ""))
    folder = Path(parent.own_path("turns", text_at(event, "session_id")))
    turn = _load(folder)
    if name == TURN_STARTS:
        # A turn that was interrupted has not been reviewed, so its start stands.
        if not turn and (root := work_tree(cwd)):
            _begin(project, folder, root)
        return Decision()
    if not turn:
        why = "its start was not noted" if work_tree(cwd) else "it began outside a git repository"
        return Decision(note=f"mj: this turn was not reviewed: {why}.")

    if event.get("stop_hook_active") is False:
        # The turn that was last held was interrupted, or ended without asking again.
        turn.rounds, turn.failure = 0, None

    cwd = cwd if cwd.is_relative_to(turn.root) else Path(turn.root)
    decision = _run_for_harness(_decide(parent, cwd, folder, turn))
    if decision.hold:
        _save(folder, turn)
    else:
        safe.remove_tree(str(folder))
    return decision


def _run_for_harness(work: Coroutine[Any, Any, Decision]) -> Decision:
    """Run it until it ends, or this process is told to, or the process that started this one."""
    starter = os.getppid()

    async def main() -> Decision:
        task = asyncio.create_task(work)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        while not task.done() and os.getppid() == starter:
            await asyncio.wait([task], timeout=0.5)
        task.cancel()
        return await task

    with suppress(asyncio.CancelledError):
        return asyncio.run(main())
    raise SystemExit(1)


def _parsed(payload: bytes) -> Table:
    try:
        return table_at(json.loads(payload))
    except ValueError, RecursionError:
        remedy = "Leave this command to the harness."
        raise fault(Rule.SYNTAX, "the hook's input is not JSON", remedy) from None


def _load(folder: Path) -> _Turn | None:
    # It is not flushed, so a crash of the machine can tear it.
    with suppress(ValueError, TypeError):
        return _Turn(**json.loads(safe.read(str(folder), _RECORD) or b""))
    return None


def _save(folder: Path, turn: _Turn) -> None:
    safe.replace(str(folder), _RECORD, json.dumps(asdict(turn)).encode(), durable=False)


def _begin(project: Project, folder: Path, root: Path) -> None:
    for other in folder.parent.glob("*"):
        with suppress(OSError):
            if other == folder or time.time() - other.stat().st_mtime > _ABANDONED_SECONDS:
                safe.remove_tree(str(other))
    safe.make_private_folders(str(folder))
    turn = _Turn(str(root))
    # The prompt goes through regardless. The turn's end says that it could not be reviewed.
    with suppress(Fault, OSError):
        turn.start = turn.judged = Snapshots(root, project.environ, folder / "git").take()
    _save(folder, turn)


async def _decide(parent: Parent, cwd: Path, folder: Path, turn: _Turn) -> Decision:
    if turn.failure:
        return Decision(note=f"mj: {turn.failure}.")
    try:
        async with asyncio.timeout((parent.seating.hook_seconds or 0) - _MARGIN_SECONDS):
            while locks.is_running(parent.busy_path(cwd)):
                await asyncio.sleep(0.1)
            return await _judge(parent, cwd, folder, turn)
    except (Fault, OSError) as error:
        return _failing(turn, f"{_NOT_REVIEWED}: {_cause(error)}")


def _failing(turn: _Turn, why: str) -> Decision:
    turn.failure = why
    return Decision(hold=prompts.not_reviewed(why))


async def _judge(parent: Parent, cwd: Path, folder: Path, turn: _Turn) -> Decision:
    project = parent.project
    snapshots = Snapshots(Path(turn.root), project.environ, folder / "git")
    now = snapshots.take()
    if not turn.start:
        return _failing(turn, f"{_NOT_REVIEWED}: git failed as the turn began")
    if now == turn.judged:
        unchanged = "mj: the coder changed nothing in answer to the review's findings."
        return Decision(note=unchanged if turn.rounds else None)

    change = snapshots.between("the changes of one turn", turn.start, now)
    result = await review(project, parent, cwd, change, project.config.review.tier)
    if result.status == "failed":
        return _failing(turn, result.diagnostics[0].cause)
    if not result.findings:
        return Decision(note="mj: the review is clean." if result.status == "clean" else None)
    if turn.rounds >= project.config.team.rounds:
        headings = "\n".join(finding.heading() for finding in result.findings)
        return Decision(note=f"mj: these findings remain after the last round:\n{headings}")
    turn.judged, turn.rounds = now, turn.rounds + 1
    found = "\n".join(f"- {one.heading()}\n  {one.detail}" for one in result.findings)
    return Decision(hold=prompts.leads(found))
