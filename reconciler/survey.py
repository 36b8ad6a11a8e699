"""The plan for a set of sessions, as things stand now."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mj.reconciler import guard
from mj.reconciler.compiled import Compiled, Outcome, compile_profiles, fingerprinted
from mj.reconciler.host import scan
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.hosts import Unreachable
from mj.reconciler.logins.report import LoginReport
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.observe import observe
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.planner import Planner
from mj.reconciler.project import Project
from mj.reconciler.selection import Selection
from mj.reconciler.sites import session_in, site_of
from mj.reconciler.state import Recorded
from mj.renderers.access import grants
from mj.schema.config import Config, Session
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, has_errors
from mj.schema.facts import Network
from mj.schema.secrets import GRANTS

UNFAMILIAR = "its machine is new or has changed, which `mj apply` has to approve"


@dataclass
class Survey:
    """Compiling may fetch and connect, so it is done first and with no lock. Planning is quick."""

    project: Project
    # Ids of sessions, or of `[sessions.*]` tables. With none, all of them.
    names: Sequence[str] = ()
    network: Network = Network.AS_NEEDED
    # A session that `mj new` is making.
    new: Session | None = None
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def selection(self) -> Selection:
        return Selection(self._config, self.project.state.sessions(), self.names, self.new)

    def compile(self) -> Survey:
        selection = self.selection()
        selection.check_names()
        wanted = selection.wanted()
        profiles = dict.fromkeys(session.profile for session in wanted)
        missing = [name for name in profiles if name not in self.outcomes]
        self.outcomes |= compile_profiles(self.project, missing, self.network)
        names = {session.id for session in wanted}
        kept = [row for row in selection.recorded.values() if row.status != "retired"]
        rows = [row for row in kept if session_in(row.id) in names] + selection.unwanted()
        sites = [self._site(session) or "" for session in wanted]
        self.project.sites.connect([*sites, *(site_of(row.id) for row in rows)])
        return self

    def _site(self, session: Session) -> str | None:
        """Where the session is to be staged. None if it cannot be."""
        if not self.outcomes[session.profile].compiled or self._config.target_faults(session):
            return None
        sites = self.project.sites
        if self.project.is_cautious and not sites.is_familiar(session.target):
            return None
        return sites.of_target(session.target)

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
                homes.setdefault(session_in(row.id), []).append(row)

        # A session that `mj new` has made since this survey was compiled has no outcome.
        wanted = [session for session in selection.wanted() if session.profile in self.outcomes]
        entries = [self._entry(s, homes.get(s.id, []), selection) for s in wanted]
        granted: dict[tuple[int, str], Compiled] = {}
        entries = [(e, c and self._with_grants(c, e.target, granted), p) for e, c, p in entries]
        observed = observe(self.project, [(entry, c) for entry, c, _ in entries if c])
        planners: dict[tuple[int, bytes], Planner] = {}
        for entry, compiled, problems in entries:
            outcome, rows = self.outcomes[entry.profile], homes.get(entry.id, [])
            try:
                if compiled:
                    live, planner = next(observed), self._planner(entry, compiled, planners)
                    problems += self._plan_home(entry, live, planner, unattended, additions)
            except Fault as failure:
                problems += failure.diagnostics
            if entry.compiled:
                former = [row for row in rows if row.id != entry.home]
                plan.sessions += [self._leaving(row, selection) for row in former]
            else:
                entry.action = "blocked" if has_errors(problems) else "skipped"
                entry.note = None if has_errors(problems) else outcome.skipped_because or UNFAMILIAR
            plan.diagnostics += problems
            plan.sessions.append(entry)

        plan.sessions += [self._leaving(row, selection) for row in selection.unwanted()]
        self._note_presence(plan)
        listed = {selection.broken_table(s.id) for s in plan.sessions if s.action == "blocked"}
        for name in selection.broken_groups():
            if ("sessions", name) not in listed and not self._config.session_named(name):
                plan.sessions.append(SessionPlan(name, "", "", "blocked"))
        plan.diagnostics = self._heard(plan.diagnostics)
        return plan

    def _heard(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        """Each once. An error blocks its profile, so only doctor can silence one."""
        ignored = {Rule.NOT_CHECKED.code, *self._config.top.doctor.ignore}
        return [d for d in dict.fromkeys(diagnostics) if d.is_error or d.rule.code not in ignored]

    def _entry(
        self, session: Session, rows: list[Recorded], selection: Selection
    ) -> tuple[SessionPlan, Compiled | None, list[Diagnostic]]:
        """Also what it is to be staged from. With nothing, it stands for the home that it has."""
        profile, site = self._config.profiles.get(session.profile), self._site(session)
        kind: str | None = profile.kind if profile else None
        entry = SessionPlan(session.id, session.profile, session.target, "none", kind)
        entry.declared, entry.site = session.declared, site or ""
        if site is None and rows:
            entry.kind, entry.site = rows[0].id.kind, site_of(rows[0].id)
        elif site is None:
            entry.site = self.project.sites.of_target(session.target)
        entry.recorded = selection.recorded.get(entry.home) if entry.kind else None
        outcome = self.outcomes[session.profile]
        problems = [] if outcome.skipped_because else self._config.target_faults(session)
        outcome = outcome if problems else outcome.placed(session.placement, self.project)
        problems = outcome.diagnostics + problems
        return entry, None if site is None or has_errors(problems) else outcome.compiled, problems

    def _with_grants(
        self, compiled: Compiled, target: str, made: dict[tuple[int, str], Compiled]
    ) -> Compiled:
        if (alike := (id(compiled), target)) not in made:
            made[alike], desired = compiled, compiled.desired
            if found := grants(self._config, desired, target):
                desired = replace(desired, declared=desired.declared | found)
                made[alike] = replace(compiled, desired=desired)
        return made[alike]

    def _planner(
        self, entry: SessionPlan, compiled: Compiled, made: dict[tuple[int, bytes], Planner]
    ) -> Planner:
        """Sessions that are alike share one."""
        project = self.project
        key = project.sites.key(project.sites.host(entry.site))
        if (alike := (id(compiled), key)) not in made:
            keyed = (
                compiled
                if key == project.key
                else fingerprinted(project, compiled.desired, key, {})
            )
            made[alike] = Planner(keyed, project.key, key)
        return made[alike]

    def _plan_home(
        self,
        entry: SessionPlan,
        live: scan.Found | OSError,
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
        if isinstance(live, Unreachable):
            entry.unreachable = True
            return [self.project.sites.diagnostic(live)]
        if isinstance(live, OSError):
            cause = f"the home of `{entry.id}` cannot be read: {live.strerror}"
            remedy = "Make it a folder that you can read, or move it away."
            place = Place(Path(self.project.sites.shown(home)))
            return [Diagnostic(Rule.HOME_UNREADABLE, cause, remedy, place)]

        home = self.project.sites.last_known_path(home) or home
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
        # Even for a new home, which a colleague's branch can declare as well.
        new_grants = [name for name in GRANTS if found.environment.get(name, "delete") != "delete"]
        entry.risks = entry.risks + [f"${name}" for name in new_grants]
        entry.fingerprint = found.fingerprint
        if not live["exists"] or not row or row.status == "retired":
            entry.action, entry.fingerprint = "create", f"create {found.fingerprint}"
            entry.note = "its earlier home is taken up again" if live["exists"] else None
        elif found.fingerprint:
            entry.action = "update"
        elif row.profile != entry.profile:
            # The history has to date this: it tells whose the session's conversations are.
            entry.action, entry.fingerprint = "update", f"from {row.profile}"
            entry.note = f"it leaves the profile {row.profile}"
        elif live["interrupted"]:
            entry.action, entry.note = "update", "an interrupted apply is cleared up"
        if additions:
            entry.additions = planner.additions(home, live)
        return []

    def _leaving(self, row: Recorded, selection: Selection) -> SessionPlan:
        entry = SessionPlan(
            session_in(row.id), row.profile, row.target, "retire", row.id.kind, row.declared
        )
        entry.recorded, entry.site = row, site_of(row.id)
        if row.declared and selection.broken_table(entry.id):
            entry.action = "blocked"
        else:
            entry.fingerprint = "retire"
        return entry

    def _note_presence(self, plan: Plan) -> None:
        """Of the homes that were not scanned."""
        project = self.project
        entries = [e for e in plan.sessions if e.kind and not e.compiled]
        entries = [entry for entry in entries if entry.recorded or not entry.site]
        asked = [(project.home(entry.home), project.work(entry.home)) for entry in entries]
        for entry, found in zip(entries, project.sites.each(scan.presence, asked, 2), strict=True):
            entry.exists, entry.running = (True, True) if isinstance(found, OSError) else found
            if isinstance(found, Unreachable):
                entry.unreachable = True
                plan.diagnostics.append(project.sites.diagnostic(found))
            if entry.action == "retire" and entry.running:
                entry.note = "once its host answers" if entry.unreachable else "once it has stopped"
            elif entry.action == "retire":
                entry.note = "its history is kept until `mj gc`"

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
        plan.renewal_due = report.next_due
        return plan
