"""An independent review of a change, whose findings are validated before anyone sees them."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from mj.providers.acp import AcpError
from mj.reconciler.project import Project
from mj.schema.diagnostics import Diagnostic, Fault, Rule
from mj.schema.facts import Network
from mj.schema.masking import Masker
from mj.schema.seats import Tier
from mj.schema.values import map_strings
from mj.workflows.accounts.scratch import scratch_folder
from mj.workflows.seats import changes, prompts
from mj.workflows.seats.changes import Change
from mj.workflows.seats.children import Bench, Child, Failed
from mj.workflows.seats.parent import Parent
from mj.workflows.seats.roster import all_seats

SECONDS = 3000
_SEVERITIES = ("high", "medium", "low")


class Finding(BaseModel):
    file: str
    line: int | None = None
    severity: Literal["high", "medium", "low"]
    title: str
    detail: str = ""

    def heading(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.severity}: {self.title}"


class _Findings(BaseModel):
    findings: list[Finding] = Field(max_length=100)


class _Lane(BaseModel):
    name: str
    focus: str


class _Lanes(BaseModel):
    lanes: list[_Lane] = Field(max_length=prompts.MAX_LANES)


class _Verdict(BaseModel):
    id: int
    holds: bool


class _Verdicts(BaseModel):
    verdicts: list[_Verdict]


@dataclass
class Review:
    tier: Tier
    status: Literal["clean", "findings", "failed", "unchanged"] = "failed"
    findings: list[Finding] = field(default_factory=list)
    # How many findings the validation refuted.
    dropped: int = 0
    reviewers: list[dict[str, str]] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def fields(self) -> dict[str, object]:
        own = {name: value for name, value in vars(self).items() if name != "diagnostics"}
        return own | {"findings": [finding.model_dump() for finding in self.findings]}


def failed(tier: Tier, why: str, remedy: str = "See `mj roster` and `mj doctor`.") -> Review:
    failure = Diagnostic(Rule.REVIEW_FAILED, f"the change was not reviewed: {why}", remedy)
    return Review(tier, diagnostics=[failure])


def review_revision(
    project: Project,
    parent: Parent | None,
    cwd: Path,
    revision: str | None,
    tier: Tier,
    network: Network,
) -> Review:
    """With no `revision`, of the uncommitted changes."""
    try:
        root = changes.root_of(cwd)
        if revision:
            change = changes.of_revision(root, project.environ, revision)
        else:
            with scratch_folder(project) as folder:
                change = changes.Snapshots(root, project.environ, folder / "git").uncommitted()
    except Fault as failure:
        return Review(tier, "failed", diagnostics=failure.diagnostics)
    return asyncio.run(review(project, parent, cwd, change, tier, network))


async def review(
    project: Project,
    parent: Parent | None,
    cwd: Path,
    change: Change,
    tier: Tier,
    network: Network = Network.FAMILIAR,
) -> Review:
    if not change.diff:
        return Review(tier, "unchanged")
    seats = [seat for seat in all_seats(project.config) if seat.startswith("reviewer")]
    try:
        async with asyncio.timeout(SECONDS):
            bench = await asyncio.to_thread(Bench.of, project, parent, cwd, seats, network)
            panel = _Panel(bench, seats, change, Review(tier))
            await (panel.quick() if tier == "quick" else panel.extended())
    except Fault as failure:
        return failed(tier, failure.diagnostics[0].cause, failure.diagnostics[0].remedy)
    except (Failed, AcpError) as error:
        return failed(tier, str(error))
    except TimeoutError:
        return failed(tier, f"it took more than {SECONDS // 60} minutes")
    panel.result.status = "findings" if panel.result.findings else "clean"
    panel.result.diagnostics = bench.roster.diagnostics
    return panel.result


@dataclass
class _Panel:
    bench: Bench
    seats: list[str]
    change: Change
    result: Review

    async def quick(self) -> None:
        if found := await self._findings("reviewer", prompts.GENERAL, 0):
            # In a session of its own, which has no stake in the findings.
            prompt = self._about(prompts.validation(_listed(found)))
            async with self._seated("validator", prompt, 0) as (child, said):
                self._keep(found, await _answer(child, said, _Verdicts))

    async def extended(self) -> None:
        room = asyncio.Semaphore(max(self.bench.project.config.subagents.max_concurrent - 1, 1))

        async def lane(number: int, name: str, prompt: str) -> list[Finding]:
            async with room:
                return await self._findings(name, prompt, number)

        async with self._seated("supervisor", self._about(prompts.RISK_MAP), 0) as (child, said):
            asked = [
                (f"lane: {_masked(one.name)}", prompts.lane(one.name, one.focus))
                for one in (await _answer(child, said, _Lanes)).lanes
            ] or [("lane: general", prompts.GENERAL)]
            try:
                async with asyncio.TaskGroup() as group:
                    lanes = [group.create_task(lane(n, *one)) for n, one in enumerate(asked)]
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            if found := [finding for done in lanes for finding in done.result()]:
                said = await child.ask(prompts.validation(_listed(found)))
                self._keep(found, await _answer(child, said, _Verdicts))

    def _about(self, task: str) -> str:
        root = changes.root_of(self.bench.cwd)
        return prompts.about(str(root), self.change.title, self.change.diff, task)

    @asynccontextmanager
    async def _seated(self, role: str, prompt: str, turn: int) -> AsyncIterator[tuple[Child, str]]:
        """The reviewers take turns, and stand in for each other."""
        start = turn % len(self.seats)
        seats = self.seats[start:] + self.seats[:start]
        async with self.bench.child(seats, "read", prompt) as (child, said):
            row = child.seated.row
            self.result.reviewers.append({"role": role, "profile": row.profile, "model": row.model})
            yield child, said

    async def _findings(self, role: str, task: str, turn: int) -> list[Finding]:
        async with self._seated(role, self._about(task), turn) as (child, said):
            return (await _answer(child, said, _Findings)).findings

    def _keep(self, found: Sequence[Finding], answer: _Verdicts) -> None:
        """A finding that the validation passes over has not been refuted."""
        refuted = {verdict.id for verdict in answer.verdicts if not verdict.holds}
        refuted -= {verdict.id for verdict in answer.verdicts if verdict.holds}
        kept = [
            Finding.model_validate(map_strings(finding.model_dump(), _masked))
            for number, finding in enumerate(found, 1)
            if number not in refuted
        ]
        self.result.findings = sorted(kept, key=lambda one: _SEVERITIES.index(one.severity))
        self.result.dropped = len(found) - len(kept)


def _masked(text: str) -> str:
    """A finding may quote the secret that it is about."""
    return Masker().text(text)


def _listed(found: Sequence[Finding]) -> str:
    return json.dumps([{"id": n, **one.model_dump()} for n, one in enumerate(found, 1)], indent=1)


async def _answer[Answer: BaseModel](child: Child, said: str, shape: type[Answer]) -> Answer:
    if answer := _parsed(said, shape) or _parsed(await child.ask(prompts.AGAIN), shape):
        return answer
    raise Failed(f"`{child.seated.row.profile}` gave no answer in the form that was asked for")


def _parsed[Answer: BaseModel](said: str, shape: type[Answer]) -> Answer | None:
    """The last object that starts with the shape's key, whatever prose stands around it."""
    (key,) = shape.model_fields
    starts = [found.start() for found in re.finditer(rf'(\{{\s*)?"{key}"\s*:', said)]
    # An earlier one may be a draft or a quotation, so it never stands in for a broken last one.
    with suppress(IndexError, ValueError, RecursionError):
        return shape.model_validate(json.JSONDecoder().raw_decode(said, starts[-1])[0])
    return None
