"""Jobs on one session: finding it, making it, closing it, and settling its login."""

from dataclasses import replace
from itertools import count

from mj.reconciler.apply import Terms, apply
from mj.reconciler.logins.report import unheard
from mj.reconciler.logins.sync import Logins
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.sites import session_in
from mj.reconciler.survey import UNFAMILIAR, Survey
from mj.schema.config import MAX_SESSIONS, Session
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, suggest
from mj.schema.facts import Network
from mj.schema.validation import ID_REMEDY, is_id


def find_session(project: Project, name: str, network: Network) -> tuple[Survey, SessionPlan]:
    """The plan of one session that can run. Raises Fault with the reason if it cannot."""
    survey = Survey(project, [name], network).compile()
    plan = survey.plan(unattended=True)
    entry = next((s for s in plan.sessions if s.id == name and s.action != "retire"), None)
    if entry is None and (members := [s.id for s in plan.sessions if s.id != name]):
        cause = f"`{name}` is a group of sessions"
        raise fault(Rule.UNKNOWN_NAME, cause, f"Name one of them, such as `{members[0]}`.")
    if entry is None:
        cause = f"`{name}` is retired: it has left the config, or was closed"
        raise fault(Rule.UNKNOWN_NAME, cause, f"Declare it, or run `mj new {name} --profile ID`.")
    require_usable(project, entry, plan)
    return survey, entry


def require_usable(project: Project, entry: SessionPlan, plan: Plan) -> None:
    if entry.action == "blocked":
        raise Fault(*plan.diagnostics)
    if entry.action == "skipped":
        place = project.config.place("profiles", entry.profile)
        remedy = "Put that right in the config or on this machine, or use another session."
        if entry.note == UNFAMILIAR:
            remedy = f"Check the machine in the config, then run `mj apply {entry.id}`."
        raise fault(Rule.REFUSED, f"`{entry.id}` cannot run: {entry.note}", remedy, place)


def new(
    project: Project, name: str | None, profile: str, target: str, network: Network, terms: Terms
) -> Plan:
    config, recorded = project.config, project.state.sessions()
    for noun, given, known in (
        ("profile", profile, config.top.profiles.keys()),
        ("target", target, config.targets.keys() | config.top.targets.keys()),
    ):
        if given not in known:
            raise fault(Rule.UNKNOWN_NAME, f"there is no {noun} `{given}`", suggest(given, known))
    taken = {*config.sessions, *map(str.lower, config.top.sessions)}
    taken |= {session_in(home).lower() for home, row in recorded.items() if row.status != "retired"}
    if len(taken) >= MAX_SESSIONS:
        raise fault(Rule.LIMIT, f"the limit is {MAX_SESSIONS:,} sessions", "Close some first.")
    if name is None:
        used = taken | {session_in(home).lower() for home in recorded}
        name = next(n for k in count(1) if (n := f"{profile[:58]}-{k}").lower() not in used)
    if not is_id(name):
        raise fault(Rule.INVALID_VALUE, f"`{name}` is not a valid id", ID_REMEDY)
    if name.lower() in taken or any(
        session_in(h) != name and session_in(h).lower() == name.lower() for h in recorded
    ):
        raise fault(Rule.NAME_CLASH, f"there is a session `{name}` already", "Choose another id.")
    session = Session(name, profile, target, declared=False)
    return apply(Survey(project.as_reviewed(), [name], network, session), terms)


def close(project: Project, names: list[str], terms: Terms) -> Plan:
    with project.writing(terms.on_wait):
        rows = [row for row in project.state.sessions().values() if row.status != "retired"]
        for name in names:
            if session := project.config.session_named(name):
                key = ("sessions", session.group) if session.group else ("profiles", name)
                cause, remedy = f"`{name}` is declared in the config", "Remove it there, and apply."
                raise fault(Rule.REFUSED, cause, remedy, project.config.place(*key))
            if name not in (known := [session_in(row.id) for row in rows]):
                raise fault(
                    Rule.UNKNOWN_NAME, f"there is no open session `{name}`", suggest(name, known)
                )
        project.state.save(
            replace(row, status="closed") for row in rows if session_in(row.id) in names
        )
    return apply(Survey(project, names), terms)


def keep_login(
    project: Project, names: list[str], profile: str | None, *, from_home: bool
) -> tuple[list[str], list[Diagnostic]]:
    """Returns the sessions whose conflict was settled."""
    project.prepare_data()
    project.check_owner()
    if profile and profile not in (known := project.config.top.profiles):
        raise fault(Rule.UNKNOWN_NAME, f"there is no profile `{profile}`", suggest(profile, known))
    survey = Survey(project, names, Network.OFFLINE).compile()
    plan = survey.with_logins(survey.plan())
    plan.sessions = [
        entry
        for entry in plan.sessions
        if profile in (None, entry.profile)
        and not entry.unreachable
        and any(
            found.state == "in conflict" or (names and found.state == "cannot inspect")
            for found in entry.login_states
        )
    ]
    ids = [entry.id for entry in plan.sessions]
    if not from_home and len({entry.profile for entry in plan.sessions}) < len(ids):
        cause = f"several sessions are in conflict: {', '.join(ids)}"
        raise fault(Rule.REFUSED, cause, "Name the one whose login to keep.")
    claims = {
        home: replace(claim, slots=claim.slots or None)
        for home, claim in survey.claims(plan).items()
    }
    kept = Logins(project).keep(claims, from_home=from_home)
    return ids, unheard(plan.diagnostics) + kept.diagnostics
