"""Carries out a plan. `apply`, `run` and `watch` all come through here."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from mj.reconciler import approval, aws, history
from mj.reconciler.delivery import deliver
from mj.reconciler.host import staging
from mj.reconciler.host.build import Contents, Job
from mj.reconciler.host.credentials import Seed
from mj.reconciler.host.staging import Settled, Staging
from mj.reconciler.hosts import HERE, Host, Unreachable, side_by_side
from mj.reconciler.jobs import JobMaker
from mj.reconciler.logins.sync import Logins
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.project import Project, write_failure
from mj.reconciler.sites import session_in, site_of
from mj.reconciler.state import Applied, HomeId, Recorded
from mj.reconciler.survey import Survey
from mj.schema.diagnostics import Diagnostic, Fault, Rule
from mj.schema.secrets import GRANTS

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
    if terms.approved is not None:
        approved = approval.with_catalogs(survey, terms.approved, terms.unattended)
        terms = replace(terms, approved=approved)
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


def lost_remedy(session: str) -> str:
    return f"Bring the host back. If it is gone for good, run `mj gc --lost {session}`."


def _last_applied(survey: Survey) -> dict[HomeId, Applied]:
    selection = survey.selection()
    wanted = {session.id for session in selection.wanted()}
    return {h: row.applied[-1] for h, row in selection.recorded.items() if session_in(h) in wanted}


def _retire(project: Project, plan: Plan, holding_logins: set[str], terms: Terms) -> None:
    retired = []
    for entry in plan.sessions:
        if entry.action != "retire":
            continue
        if entry.unreachable:
            why, remedy = "its host cannot be reached", lost_remedy(entry.id)
        elif entry.running:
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


class _Task(NamedTuple):
    entry: SessionPlan
    job: Job
    seeds: list[Seed]


class _Writer:
    """Everything that happens under the writer's lock."""

    def __init__(self, survey: Survey, terms: Terms) -> None:
        self.survey, self.terms, self.project = survey, terms, survey.project
        self.moment = datetime.now(UTC).strftime("%Y%m%dT%H%M%S")
        self.diagnostics: list[Diagnostic] = []
        self._saving = threading.Lock()

    def run(self) -> Plan:
        plan = self.survey.plan(unattended=self.terms.unattended)
        if self.terms.approved is not None:
            approval.check(plan, self.terms.approved)
        plan = self._recover(plan)
        for entry, error in aws.withdraw(self.project, plan.sessions):
            self._fail(entry, error)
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
        project, planned = self.project, [entry for entry in plan.sessions if entry.kind]
        homes = {project.work(entry.home): entry.home for entry in planned}
        # Any other session waits for its own apply, which can say what it sets aside.
        spared: dict[str, set[str]] = {"": set()}
        spared |= {entry.site: set() for entry in planned if entry.compiled or entry.recorded}
        for home in project.state.sessions().keys() - homes.values():
            spared.get(site_of(home), set()).add(os.path.basename(project.work(home)))
        roots = [f"{site}:." if site else str(project.folder) for site in spared]
        calls = [
            (root, bool(site), spared[site], project.sites.key(project.sites.host(site)))
            for root, site in zip(roots, spared, strict=True)
        ]
        settled: dict[tuple[str, str], Settled] = {}
        failed: dict[str, OSError] = {}
        for site, found in zip(spared, project.sites.each(staging.recover, calls), strict=True):
            if isinstance(found, OSError):
                failed[site] = found
            else:
                settled |= {(site, name): result for name, result in found.items()}
        if settled:
            plan = self.survey.plan(unattended=self.terms.unattended)
        for entry in filter(lambda entry: entry.kind, plan.sessions):
            result = settled.get((entry.site, os.path.basename(project.work(entry.home))))
            unsettled = entry.recorded and not entry.recorded.settled
            if result:
                self._note(entry, result)
            if entry.site in failed and not entry.unreachable:
                self._fail(entry, failed[entry.site])
            elif entry.action == "none" and (unsettled or result):
                entry.action, entry.note = "update", "an interrupted apply is cleared up"
        return plan

    def _admit(self, entries: list[SessionPlan]) -> list[SessionPlan]:
        for entry in entries:
            if entry.risks and self.terms.hold_risks:
                entry.action, entry.compiled = "skipped", None
                entry.note = "it would get a new hook, command or provider URL"
                if set(entry.risks) <= {f"${name}" for name in GRANTS}:
                    entry.note = "it would get new cloud credentials"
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
        sites, logins = self.project.sites, Logins(self.project)
        shares: dict[Host, list[_Task]] = {}
        makers: dict[bytes, JobMaker] = {}
        remembered = {""}
        for entry in entries:
            key = sites.key(host := sites.host(entry.site))
            if key not in makers:
                makers[key] = JobMaker(self.project, self.moment, key)
            try:
                if entry.site not in remembered:
                    sites.remember(entry.site)
                    remembered.add(entry.site)
                if _is_written(entry) and entry.compiled:
                    slots = () if entry.exists else entry.compiled.desired.logins or ()
                    seeds = logins.seeds(slots, self.project.home(entry.home))
                    task = _Task(entry, makers[key].job(entry), seeds)
                    shares.setdefault(host, []).append(task)
            except OSError as error:
                self._fail(entry, error)
        contents = {key: Contents(key, maker.contents) for key, maker in makers.items()}
        rows = list(self.project.state.sessions().values()) if shares.keys() - {HERE} else []
        overtaken: list[SessionPlan] = []
        unflushed: list[SessionPlan] = []

        def write_on(host: Host) -> None:
            tasks = shares[host]
            try:
                self._write_on(host, tasks, contents[sites.key(host)], rows, overtaken, unflushed)
            except OSError as error:
                for task in tasks:
                    self._fail(task.entry, error)
            except Fault as failure:  # The intent was not recorded, but another host's may be.
                self.diagnostics += failure.diagnostics
                for task in tasks:
                    task.entry.action = "blocked"

        side_by_side(write_on, shares)
        overtaken = [entry for entry in overtaken if entry.action != "blocked"]
        unsure = {entry.id for entry in unflushed}
        # The homes have changed by now, so a failure must not swallow the report of that.
        try:
            self._record_result([entry for entry in entries if entry.id not in unsure], overtaken)
        except Fault as failure:
            self.diagnostics += failure.diagnostics
        return overtaken

    def _write_on(
        self,
        host: Host,
        tasks: list[_Task],
        contents: Contents,
        rows: Iterable[Recorded],
        overtaken: list[SessionPlan],
        unflushed: list[SessionPlan],
    ) -> None:
        sites, jobs = self.project.sites, [task.job for task in tasks]
        guarded = sorted({sites.folder(task.entry.site) for task in tasks if task.entry.site})
        folder = sites.folder(tasks[0].entry.site)
        with host.hold(staging.staging, folder, guarded, jobs, sites.key(host)) as work:
            if not host.is_local:
                deliver(self.project, host, work, jobs, contents, rows)
            at_hand = (contents, self.terms.on_progress) if host.is_local else (None, None)
            failures = host.call(Staging.build, work, [task.seeds for task in tasks], *at_hand)
            for (entry, _, seeds), failure in zip(
                tasks, host.as_many(failures, tasks), strict=True
            ):
                self._note(entry, ([], failure))
                entry.logins |= {path: ("create", "login") for path, _, _ in seeds if not failure}
            ready = [task.entry for task in tasks if task.entry.action != "blocked"]
            with self._saving:
                self.project.state.save(_record(entry, settled=False) for entry in ready)
            results = host.as_many(host.call(Staging.publish, work), tasks)
            for task, (is_overtaken, result) in zip(tasks, results, strict=True):
                overtaken += [task.entry] * is_overtaken
                self._note(task.entry, result)
            try:
                host.call(Staging.flush, work)
            except OSError as error:
                self.diagnostics.append(write_failure(error, "the apply was not recorded"))
                unflushed += ready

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

    def _note(self, entry: SessionPlan, result: Settled) -> None:
        displaced, failure = result
        host = self.project.sites.host(entry.site)
        entry.set_aside += [(path, host.shown(place)) for path, place in displaced]
        if failure:
            self._fail(entry, OSError(*failure[:2], failure[2] and host.shown(failure[2])))

    def _fail(self, entry: SessionPlan, error: OSError) -> None:
        if isinstance(error, Unreachable):
            entry.unreachable = entry.running = True
            self.diagnostics.append(self.project.sites.diagnostic(error))
        elif entry.action != "blocked":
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
