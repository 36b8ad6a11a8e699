"""The sub-agents of one running agent."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from mj.providers.acp import AcpError
from mj.reconciler.host import locks
from mj.schema.diagnostics import Fault
from mj.schema.seats import ACCESSES, Access
from mj.schema.values import Table
from mj.workflows.seats.children import Bench, Child, Failed
from mj.workflows.seats.parent import Parent

MAX_REPORT = 40_000
_TASK = (
    "Another agent has handed you the task below. It sees only your last message, so end with a "
    "report of what you did, what you found and what is left.\n\n"
)
_QUESTION = "Another agent asks you this. Look into it, and say how sure you are.\n\n"


@dataclass
class Worker:
    name: str
    seat: str
    access: Access
    # A lease that holds the parent's turn while there is work to do.
    lease: int | None = None
    child: Child | None = None
    inbox: asyncio.Queue[str] = field(default_factory=asyncio.Queue)
    reports: list[str] = field(default_factory=list)
    failure: str | None = None
    task: asyncio.Task[None] | None = None

    @property
    def is_working(self) -> bool:
        return self.lease is not None

    def rest(self) -> None:
        if self.lease is not None:
            os.close(self.lease)
            self.lease = None

    def status(self) -> Table:
        state = "failed" if self.failure else "working" if self.is_working else "idle"
        found = {"agent": self.name, "state": state, "access": self.access}
        if self.child:
            found |= {
                "profile": self.child.seated.row.profile,
                "model": self.child.seated.row.model,
            }
        return found | ({"error": self.failure} if self.failure else {})


class Crew:
    def __init__(self, find_parent: Callable[[], Parent], cwd: Path) -> None:
        """`find_parent` reads the config anew, since a session outlives many edits of it."""
        self._find_parent, self._cwd = find_parent, cwd
        self._workers: dict[str, Worker] = {}
        self._numbers = count(1)
        self._news = asyncio.Event()
        self._closing: set[asyncio.Task[None]] = set()

    def spawn(self, seat: str, task: str, meta: Table, *, read_only: bool) -> Table:
        parent = self._find_parent()
        access = "read" if read_only else parent.access(meta, self._cwd)
        return self._start(parent, seat, access, _TASK + task).status()

    async def ask_oracle(self, question: str) -> str:
        worker = self._start(self._find_parent(), "oracle", "read", _QUESTION + question)
        try:
            await self._until(lambda: not worker.is_working)
        finally:
            self._dismiss(worker)
        if not worker.reports:
            raise Failed(f"the oracle gave no answer: {worker.failure or 'it was closed'}")
        return worker.reports[0]

    def statuses(self) -> list[Table]:
        return [worker.status() for worker in self._workers.values()]

    async def wait(self, names: Sequence[str], seconds: float) -> list[Table]:
        """Until one of them has news. Each report is handed over once."""
        workers = list(map(self._named, names)) or [
            worker for worker in self._workers.values() if worker.seat != "oracle"
        ]

        def has_news() -> bool:
            return any(w.reports or w.failure for w in workers) or not any(
                w.is_working for w in workers
            )

        try:
            await asyncio.wait_for(self._until(has_news), seconds)
        except TimeoutError:
            return [worker.status() for worker in workers]
        found = [worker.status() | {"reports": worker.reports} for worker in workers]
        for worker in workers:
            worker.reports = []
            if worker.failure:
                self._dismiss(worker)
        return found

    def send(self, name: str, message: str, meta: Table) -> Table:
        parent, worker = self._find_parent(), self._named(name)
        if worker.failure:
            raise Failed(f"`{name}` has failed: {worker.failure}")
        if ACCESSES.index(parent.access(meta, self._cwd)) < ACCESSES.index(worker.access):
            raise Failed(f"`{name}` may do more than you now may. Spawn another.")
        self._give(parent, worker, message)
        return worker.status()

    async def close(self, name: str) -> Table:
        self._dismiss(worker := self._named(name))
        await asyncio.wait([worker.task] if worker.task else [])
        return {"agent": name, "state": "closed", "reports": worker.reports}

    async def close_all(self) -> None:
        for worker in list(self._workers.values()):
            self._dismiss(worker)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _named(self, name: str) -> Worker:
        if name not in self._workers:
            raise Failed(f"there is no open agent of that name. Open: {list(self._workers)}")
        return self._workers[name]

    def _start(self, parent: Parent, seat: str, access: Access, prompt: str) -> Worker:
        config = parent.project.config
        if seat not in config.seats:
            raise Failed(f"no model is set for `{seat}`")
        if len(self._workers) >= (limit := config.subagents.max_concurrent):
            raise Failed(f"the limit is {limit} open at a time. Close one first.")
        worker = Worker(f"{seat}-{next(self._numbers)}", seat, access)
        self._give(parent, worker, prompt)
        self._workers[worker.name] = worker
        worker.task = asyncio.create_task(self._work(parent, worker))
        return worker

    def _give(self, parent: Parent, worker: Worker, message: str) -> None:
        if worker.lease is None:
            worker.lease = locks.take_lease(parent.busy_path(self._cwd))
        worker.inbox.put_nowait(message)

    def _dismiss(self, worker: Worker) -> None:
        if self._workers.pop(worker.name, None) and worker.task:
            worker.task.cancel()
            worker.rest()
            self._closing.add(worker.task)
            worker.task.add_done_callback(self._closing.discard)
            self._news.set()

    async def _work(self, parent: Parent, worker: Worker) -> None:
        try:
            seats = [worker.seat]
            bench = await asyncio.to_thread(Bench.of, parent.project, parent, self._cwd, seats)
            async with bench.child(seats, worker.access, await worker.inbox.get()) as (child, said):
                worker.child, worker.access = child, child.access
                while True:
                    worker.reports.append(_bounded(said))
                    if worker.inbox.empty():
                        worker.rest()
                    self._news.set()
                    said = await child.ask(await worker.inbox.get())
        except (Failed, AcpError, Fault) as error:
            worker.failure = error.args[0]
        except OSError as error:
            worker.failure = error.strerror
        finally:
            worker.rest()
            self._news.set()

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self._news.clear()
            await self._news.wait()


def _bounded(report: str) -> str:
    cut = f"\n[cut at {MAX_REPORT:,} characters: ask for the rest]"
    return report[:MAX_REPORT] + cut * (len(report) > MAX_REPORT)
