"""The plan for a set of sessions, as things stand now."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mj.reconciler import guard
from mj.reconciler.compiled import Compiled, Outcome, compile_profiles
from mj.reconciler.host import locks, scan
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.logins.report import LoginReport
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.planner import Planner
from mj.reconciler.project import Project
from mj.reconciler.selection import Selection
from mj.reconciler.state import Applied, Recorded
from mj.schema.config import Config, Session
from mj.schema.diagnostics import Diagnostic, Place, Rule, has_errors
from mj.schema.facts import Network


@dataclass
class Survey:
    """Compiling may fetch, so it is done first and with no lock. Planning is quick."""

    project: Project
    # Ids of sessions, or of `[sessions.*]` tables. With none, all of them.
    names: Sequence[str] = ()
    network: Network = Network.AS_NEEDED
    # A session that `mj new` is making.
    new: Session | None = None
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def selection(self) -> Selection:
        return Selection(self._config, self.project.state.sessions(), self.names, self.new)

    def compile(self) -> "Survey":
        selection = self.selection()
        selection.check_names()
        profiles = dict.fromkeys(session.profile for session in selection.wanted())
        missing = [name for name in profiles if name not in self.outcomes]
        self.outcomes |= compile_profiles(self.project, missing, self.network)
        return self

    @property
    def _config(self) -> Config:
        return self.project.config

    def plan(self, *, unattended: bool = False, additions: bool = False) -> Plan:
        """The files' part of the plan. `with_logins` adds the rest."""
        selection = self.selection()
        plan = Plan([], list(selection.diagnostics()))
        homes: dict[str, list[Recorded]] = {}
        for row in selection.recorded.values():
            if row.status != "retired":
                homes.setdefault(row.id.session, []).append(row)

        # A session that `mj new` has made since this survey was compiled has no outcome.
        wanted = [session for session in selection.wanted() if session.profile in self.outcomes]
        entries = [self._entry(s, homes.get(s.id, []), selection) for s in wanted]
        planners, faults = self._planners(wanted)
        scanned = self._scan([entry for entry in entries if entry.id in planners], planners)
        for session, entry in zip(wanted, entries, strict=True):
            outcome, rows = self.outcomes[session.profile], homes.get(session.id, [])
            problems = faults[session.id]
            if session.id in planners and not has_errors(problems):
                problems += self._plan_home(
                    entry, scanned[entry.id], planners[session.id], unattended, additions
                )
            if entry.compiled:
                former = [row for row in rows if row.id != entry.home]
                plan.sessions += [self._leaving(row, selection) for row in former]
            else:
                entry.action = "blocked" if has_errors(problems) else "skipped"
                entry.note = None if has_errors(problems) else outcome.skipped_because
                self._note_presence(entry)
            plan.diagnostics += problems
            plan.sessions.append(entry)

        plan.sessions += [self._leaving(row, selection) for row in selection.unwanted()]
        listed = {selection.broken_table(s.id) for s in plan.sessions if s.action == "blocked"}
        for name in selection.broken_groups():
            if ("sessions", name) not in listed and not self._config.session_named(name):
                plan.sessions.append(SessionPlan(name, "", "", "blocked"))
        plan.diagnostics = self._heard(plan.diagnostics)
        return plan

    def _planners(
        self, sessions: list[Session]
    ) -> tuple[dict[str, Planner], dict[str, list[Diagnostic]]]:
        """By session, with its diagnostics. Sessions that are alike share a planner."""
        shared: dict[int, Planner] = {}
        planners, faults = {}, {}
        for session in sessions:
            outcome = self.outcomes[session.profile]
            found = [] if outcome.skipped_because else self._config.target_faults(session)
            outcome = outcome if found else outcome.placed(session.placement, self.project)
            if (compiled := outcome.compiled) and not found:
                if id(compiled) not in shared:
                    shared[id(compiled)] = Planner(compiled, self.project.key)
                planners[session.id] = shared[id(compiled)]
            faults[session.id] = outcome.diagnostics + found
        return planners, faults

    def _heard(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        """Each once. An error blocks its profile, so only doctor can silence one."""
        ignored = {Rule.NOT_CHECKED.code, *self._config.top.doctor.ignore}
        return [d for d in dict.fromkeys(diagnostics) if d.is_error or d.rule.code not in ignored]

    def _entry(self, session: Session, rows: list[Recorded], selection: Selection) -> SessionPlan:
        profile = self._config.profiles.get(session.profile)
        kind: str | None = profile.kind if profile else None
        if rows and not self.outcomes[session.profile].compiled:
            kind = rows[0].id.kind
        entry = SessionPlan(session.id, session.profile, session.target, "none", kind)
        entry.declared = session.declared
        entry.recorded = selection.recorded.get(entry.home) if kind else None
        return entry

    def _scan(
        self, entries: list[SessionPlan], planners: dict[str, Planner]
    ) -> dict[str, scan.Found | str]:
        project, homes = self.project, []
        layouts: dict[tuple[object, ...], scan.Layout] = {}
        for entry in entries:
            compiled = planners[entry.id].compiled
            applied = entry.recorded.applied if entry.recorded else ()
            # Sessions that were applied alike share their lists of files.
            if (alike := (id(compiled), *(id(record.files) for record in applied))) not in layouts:
                layouts[alike] = _layout(compiled, applied)
            homes.append((project.home(entry.home), project.work(entry.home), layouts[alike]))
        found = scan.scan_all(homes, project.key)
        return {entry.id: live for entry, live in zip(entries, found, strict=True)}

    def _plan_home(
        self,
        entry: SessionPlan,
        live: scan.Found | str,
        planner: Planner,
        unattended: bool,
        additions: bool,
    ) -> list[Diagnostic]:
        compiled, row, home = planner.compiled, entry.recorded, self.project.home(entry.home)
        applied = row.applied if row else ()
        same_profile = row and row.profile == entry.profile and row.status != "retired"
        declares_home = self._config.profiles[entry.profile].home
        if (
            same_profile
            and declares_home
            and applied[-1].had_home
            and not compiled.desired.home_exists
        ):
            cause = f"the home {compiled.desired.home} has vanished"
            remedy = "Restore it, or create it empty if its content is meant to go."
            place = self._config.place("profiles", entry.profile, "home")
            return [Diagnostic(Rule.HOME_MISSING, cause, remedy, place, entry.profile)]
        if not isinstance(live, str):
            live = scan.with_documents(live, home, list(compiled.desired.documents))
        if isinstance(live, str):
            cause = f"the home of `{entry.id}` cannot be read: {live}"
            remedy = "Make it a folder that you can read, or move it away."
            return [Diagnostic(Rule.HOME_UNREADABLE, cause, remedy, Place(Path(home)))]

        # An agent that is writing a skill should not have it pulled away under its hands.
        found = planner.plan(home, live, applied, spare=unattended and live["running"])
        changed = {c.path: c.value for c in found.changes if c.path in compiled.desired.documents}
        if breaches := guard.in_home(compiled.desired, home, live["documents"], changed):
            return breaches
        entry.compiled, entry.applied = compiled, found.applied
        entry.exists, entry.running = live["exists"], live["running"]
        entry.changes, entry.environment, entry.risks = (
            found.changes,
            found.environment,
            found.risks,
        )
        entry.fingerprint = found.fingerprint
        if not live["exists"] or not row or row.status == "retired":
            entry.action, entry.fingerprint = "create", f"create {found.fingerprint}"
            entry.note = "its earlier home is taken up again" if live["exists"] else None
        elif found.fingerprint:
            entry.action = "update"
        elif live["interrupted"]:
            entry.action, entry.note = "update", "an interrupted apply is cleared up"
        if additions:
            entry.additions = planner.additions(home, live)
        return []

    def _leaving(self, row: Recorded, selection: Selection) -> SessionPlan:
        entry = SessionPlan(
            row.id.session, row.profile, row.target, "retire", row.id.kind, row.declared
        )
        entry.recorded = row
        self._note_presence(entry)
        if row.declared and selection.broken_table(entry.id):
            entry.action = "blocked"
        else:
            entry.fingerprint = "retire"
            entry.note = (
                "once it has stopped" if entry.running else "its history is kept until `mj gc`"
            )
        return entry

    def _note_presence(self, entry: SessionPlan) -> None:
        if entry.kind:
            entry.exists = os.path.isdir(self.project.home(entry.home))
            entry.running = locks.is_running(self.project.work(entry.home))

    def claims(self, plan: Plan) -> dict[str, Claim]:
        """The logins that each home of the plan is to hold."""
        claims = {}
        for entry in filter(lambda entry: entry.kind, plan.sessions):
            profile = self._config.profiles.get(entry.profile)
            account = profile.account if profile else None
            if entry.action == "retire" and not entry.running:
                claim = Claim((), account, retiring=True)
            elif entry.compiled and entry.action != "blocked":
                claim = Claim(
                    entry.compiled.desired.logins or (), account, entry.compiled.desired.variables
                )
            else:
                claim = Claim(None, account, self._applied_variables(entry))
            claims[self.project.home(entry.home)] = claim
        return claims

    def _applied_variables(self, entry: SessionPlan) -> dict[str, str]:
        """A variable can name a login's issuer, so one that was never applied must not count."""
        profile = self._config.profiles.get(entry.profile)
        applied = entry.recorded.applied[-1].environment if entry.recorded else {}
        return {
            name: text
            for name, text in (profile.environment if profile else {}).items()
            if isinstance(text, str) and applied.get(name) == digest(self.project.key, text)
        }

    def with_logins(self, plan: Plan) -> Plan:
        report = Logins(self.project).preview(self.claims(plan))
        return self.add_logins(plan, report)

    def add_logins(self, plan: Plan, report: LoginReport) -> Plan:
        for entry in filter(lambda entry: entry.kind, plan.sessions):
            home = self.project.home(entry.home)
            entry.logins = entry.logins | report.changes.get(home, {})
            entry.login_states = report.states.get(home, [])
            if entry.logins and entry.action == "none":
                entry.action = "update"
        plan.diagnostics = self._heard(plan.diagnostics + report.diagnostics)
        return plan


def _layout(compiled: Compiled, applied: Sequence[Applied]) -> scan.Layout:
    others = set(compiled.desired.documents)
    for record in applied:
        others |= record.files.keys() - compiled.owned.keys()
    return {
        "files": others.union(compiled.owned),
        "folders": compiled.folders | scan.folders_above(others) | {*compiled.harness.mirrored},
        "untouched": set(compiled.harness.own_folders),
    }
