"""Carries out a plan. `apply`, `run` and `watch` all come through here."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from mj.reconciler import history
from mj.reconciler.host import build, publish, syscalls
from mj.reconciler.host.build import Job
from mj.reconciler.host.fingerprints import CLOCK_TICK_NS, Stamp
from mj.reconciler.jobs import JobMaker
from mj.reconciler.logins.sync import Logins
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.project import Project, write_failure
from mj.reconciler.state import Applied, HomeId, Recorded
from mj.reconciler.survey import Survey
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault

# Up to this many files are flushed one by one. More are flushed together with their file system.
_FEW_FILES = 24
_ATTEMPTS = 8
HOLDS_LOGIN = "it holds a login that is not in its profile's home"


@dataclass(frozen=True)
class Terms:
    """Under which an apply runs."""

    command: str = "apply"
    # From `Plan.approval`: refuse if the plan would now be another.
    approved: Mapping[str, str] | None = None
    # Nobody has seen the plan.
    unattended: bool = False
    # Leave a session as it is if it would get a new hook, command or provider URL.
    hold_risks: bool = False
    # Go on with the loaded config even if the file has changed, because that one is broken.
    last_good: bool = False
    move: bool = False
    on_wait: Callable[[], None] | None = None
    # Called with the homes built so far, and their total.
    on_progress: Callable[[int, int], None] | None = None


def apply(survey: Survey, terms: Terms) -> Plan:
    """Returns the plan as it was carried out. `survey` is brought up to date on the way."""
    survey.project.prepare_data()
    while True:
        before = _last_applied(survey)
        project = survey.compile().project
        with project.writing(terms.on_wait, move=terms.move):
            # Another writer may have applied a newer config or source while this one waited.
            outdated = not terms.last_good and project.config_changed()
            if not outdated and _last_applied(survey) == before:
                plan = _Writer(survey, terms).run()
                break
        survey.project, survey.outcomes = project.reopen() if outdated else project, {}

    # Outside the writer's lock, because a login's lock can be held across a renewal.
    logins = Logins(project).sync(survey.claims(plan))
    survey.add_logins(plan, logins)
    _retire(project, plan, logins.still_held, terms)
    return plan


def keep_remedy(session: str) -> str:
    return f"Run `mj login --keep session {session}`, or `--keep home` to set it aside."


def _last_applied(survey: Survey) -> dict[HomeId, Applied]:
    selection = survey.selection()
    wanted = {session.id for session in selection.wanted()}
    return {h: row.applied[-1] for h, row in selection.recorded.items() if h.session in wanted}


def _retire(project: Project, plan: Plan, holding_logins: set[str], terms: Terms) -> None:
    retired = []
    for entry in plan.sessions:
        if entry.action != "retire":
            continue
        if entry.running:
            why, remedy = "it is still running", "End it, then run `mj apply`."
        elif project.home(entry.home) in holding_logins:
            why, remedy = HOLDS_LOGIN, keep_remedy(entry.id)
        else:
            retired.append(entry)
            continue
        cause = f"`{entry.id}` is not retired yet, because {why}"
        plan.diagnostics.append(Diagnostic(Rule.SESSION_BUSY, cause, remedy))
        entry.action, entry.note = "skipped", why
    if retired:
        with project.writing(terms.on_wait):
            now = project.state.sessions()
            retired = [entry for entry in retired if now.get(entry.home) == entry.recorded]
            rows = [replace(now[entry.home], status="retired") for entry in retired]
            project.state.save(rows, history.event(project, terms.command, retired))


class _Writer:
    """Everything that happens under the writer's lock."""

    def __init__(self, survey: Survey, terms: Terms) -> None:
        self.survey, self.terms, self.project = survey, terms, survey.project
        self.moment = datetime.now(UTC).strftime("%Y%m%dT%H%M%S")
        self.diagnostics: list[Diagnostic] = []

    def run(self) -> Plan:
        plan = self.survey.plan(unattended=self.terms.unattended)
        self._check(plan, self.terms.approved)
        plan = self._recover(plan)
        todo = self._admit(plan.sessions)
        for _ in range(_ATTEMPTS):
            if not (overtaken := self._write(todo)):
                break
            todo = self._replan(plan, overtaken)
        else:
            for entry in todo:
                self._fail(entry, OSError(0, "its harness keeps rewriting a settings file"))
        plan.diagnostics += self.diagnostics
        return plan

    def _recover(self, plan: Plan) -> Plan:
        """Clear up after a killed apply. With the lock held, any build folder is such a one."""
        project, work = self.project, f"{self.project.folder}/work"
        homes = [
            HomeId(*name.rsplit(".", 1))
            for name in (os.listdir(work) if os.path.isdir(work) else ())
            if os.path.lexists(f"{work}/{name}/build")
        ]
        # Any other session waits for its own apply, which can say what it sets aside.
        planned = {entry.home for entry in plan.sessions if entry.kind}
        others = project.state.sessions().keys() - planned if homes else set()
        moved: dict[HomeId, list[tuple[str, str]]] = {}
        failed: dict[HomeId, OSError] = {}
        for home in set(homes) - others:
            try:
                paths = project.home(home), project.work(home)
                publish.settle(*paths, project.key, moved.setdefault(home, []), after_kill=True)
            except OSError as error:
                failed[home] = error
        if moved:
            plan = self.survey.plan(unattended=self.terms.unattended)
        for entry in filter(lambda entry: entry.kind, plan.sessions):
            entry.set_aside = moved.get(entry.home, [])
            unsettled = entry.recorded and not entry.recorded.settled
            if entry.home in failed:
                self._fail(entry, failed[entry.home])
            elif entry.action == "none" and (unsettled or entry.home in moved):
                entry.action, entry.note = "update", "an interrupted apply is cleared up"
        return plan

    def _check(self, plan: Plan, approved: Mapping[str, str] | None) -> None:
        if approved is not None and (differing := approved.items() ^ plan.approval().items()):
            names = sorted({home.partition("/")[0] for home, _ in differing})
            listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
            cause = (
                f"the config, a source or the staged home of {listed} has changed since the plan"
            )
            raise fault(Rule.STALE_PLAN, cause, "Plan again. Nothing was written.")

    def _admit(self, entries: list[SessionPlan]) -> list[SessionPlan]:
        for entry in entries:
            if entry.risks and self.terms.hold_risks:
                entry.action, entry.compiled = "skipped", None
                entry.note = "it would get a new hook, command or provider URL"
        return [entry for entry in entries if entry.compiled and entry.action != "blocked"]

    def _replan(self, plan: Plan, overtaken: list[SessionPlan]) -> list[SessionPlan]:
        """Merge again with what the harness has just written."""
        before = {entry.id: entry for entry in overtaken}
        again = replace(self.survey, names=list(before)).plan(unattended=self.terms.unattended)
        fresh = {entry.home: entry for entry in again.sessions if entry.action != "retire"}
        for entry in fresh.values():
            entry.set_aside = before[entry.id].set_aside
            if (
                self.terms.approved is not None
                and entry.fingerprint != before[entry.id].fingerprint
            ):
                entry.action = "blocked"
                cause = f"the staged home of {entry.id} changed while the plan was being applied"
                self.diagnostics.append(Diagnostic(Rule.STALE_PLAN, cause, "Plan again."))
        plan.sessions = [fresh.get(s.home, s) if s.kind else s for s in plan.sessions]
        self.diagnostics += [found for found in again.diagnostics if found not in plan.diagnostics]
        return self._admit(list(fresh.values()))

    def _write(self, entries: list[SessionPlan]) -> list[SessionPlan]:
        """Build, flush, record the intent, publish, record the result. Returns those overtaken."""
        maker, key = JobMaker(self.project, self.moment), self.project.key
        jobs = [(entry, maker.job(entry)) for entry in entries if _is_written(entry)]
        few = sum(build.size(job) for _, job in jobs) <= _FEW_FILES
        ready, overtaken = [], []
        try:
            ready = self._build(jobs, build.Contents(key, maker.contents), few)
            if not few:
                built_at = time.time_ns()
                syscalls.flush_file_system(str(self.project.folder))
                # Files younger than a clock tick could not be entered in the index.
                time.sleep(max(0, built_at + CLOCK_TICK_NS - time.time_ns()) / 1e9)
            self.project.state.save(_record(entry, settled=False) for entry, _, _ in ready)
            for entry, job, built in ready:
                try:
                    if not publish.publish(job, built, key):
                        overtaken.append(entry)
                    elif few:
                        publish.flush_renames(job)
                except OSError as error:
                    self._fail(entry, error)
        finally:
            for entry, job in jobs:
                try:
                    publish.settle(job["home"], job["work"], key, entry.set_aside)
                except OSError as error:
                    self._fail(entry, error)
        # The homes have changed by now, so a failure must not swallow the report of that.
        try:
            if not few:
                syscalls.flush_file_system(str(self.project.folder))
            self._record_result(entries, overtaken)
        except OSError as error:
            self.diagnostics.append(write_failure(error, "the apply was not recorded"))
        except Fault as failure:
            self.diagnostics += failure.diagnostics
        return overtaken

    def _record_result(self, entries: list[SessionPlan], overtaken: list[SessionPlan]) -> None:
        again = {entry.id for entry in overtaken}
        done = [entry for entry in entries if entry.action != "blocked" and entry.id not in again]
        rows = [
            row
            for entry in done
            if (row := _record(entry, settled=True)) != entry.recorded or _is_written(entry)
        ]
        # An overtaken home is untouched, so its intent is taken back.
        rows += [entry.recorded for entry in overtaken if entry.recorded]
        changed = [entry for entry in done if entry.pending]
        self.project.state.save(rows, history.event(self.project, self.terms.command, changed))

    def _build(
        self, jobs: list[tuple[SessionPlan, Job]], contents: build.Contents, few: bool
    ) -> list[tuple[SessionPlan, Job, dict[str, tuple[Stamp, str]]]]:
        ready, logins = [], Logins(self.project)
        results = build.build_all(
            [job for _, job in jobs], contents, self.terms.on_progress, flush_each=few
        )
        for (entry, job), built in zip(jobs, results, strict=True):
            try:
                if isinstance(built, tuple):
                    raise OSError(*built)
                if not entry.exists and entry.compiled:
                    slots = entry.compiled.desired.logins or ()
                    entry.logins = logins.seed(slots, job["home"], build.built_path(job["work"], 0))
                ready.append((entry, job, built))
            except OSError as error:
                self._fail(entry, error)
        return ready

    def _fail(self, entry: SessionPlan, error: OSError) -> None:
        if entry.action != "blocked":
            subject = f"the session `{entry.id}` was not applied"
            self.diagnostics.append(write_failure(error, subject))
        entry.action = "blocked"


def _is_written(entry: SessionPlan) -> bool:
    return bool(entry.changes) or not entry.exists


def _record(entry: SessionPlan, *, settled: bool) -> Recorded:
    assert entry.applied
    earlier = entry.recorded.applied if entry.recorded and entry.exists and not settled else ()
    applied = earlier if entry.applied in earlier else (*earlier, entry.applied)
    return Recorded(
        entry.home, entry.profile, entry.target, entry.declared, "active", applied, settled
    )
