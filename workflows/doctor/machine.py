"""The checks that need this machine: logins, keys, programs, catalogs and drift."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from mj.reconciler.compiled import Compiled, Outcome
from mj.reconciler.logins.store import Store, pinned
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.renderers.draft import Draft
from mj.schema.diagnostics import Diagnostic, Place, Rule, not_checked, suggest
from mj.schema.documents import place_in
from mj.schema.locations import SECRETS_FILE
from mj.schema.logins import Slot
from mj.workflows.doctor.report import Report

_MANY_MODELS = 50


def add_profile(
    report: Report,
    project: Project,
    name: str,
    outcome: Outcome,
    plan: Plan,
    found: list[Diagnostic],
) -> None:
    check, title = f"harness.{name}", f"Profile {name}"
    compiled, draft = outcome.compiled, outcome.draft
    if not compiled or not draft:
        report.add(
            check,
            title,
            found,
            f"skipped: {outcome.skipped_because}" if outcome.skipped_because else "",
        )
        return
    sessions = [entry for entry in plan.sessions if entry.compiled is compiled]
    found = [
        *found,
        *_installed(project, compiled, draft),
        *_signed_in(project, compiled, draft, sessions),
    ]
    report.add(check, title, found, f"{compiled.harness.title}, from {compiled.desired.home}")
    logins = [
        str(login)
        for entry in sessions[:1]
        for login in entry.login_states
        if login.state != "signed out"
    ]
    keys = [f"{variable} from {source}" for variable, source in draft.key_sources.items()]
    keys += [
        f"${variable} in the environment" for variable in _ambient_keys(project, compiled, draft)
    ]
    report.add(f"{check}.credentials", f"Credentials of {name}", [], "; ".join(logins + keys))
    report.add(f"{check}.outside", title, _loaded_from_outside(compiled, draft))
    if draft.models is not None or draft.profile.models:
        passed = f"{len(draft.models)} in the catalog" if draft.models else ""
        report.add(f"{check}.catalog", f"Models of {name}", _models(draft), passed)
    for entry in sessions:
        report.add(f"sessions.{entry.id}", f"Session {entry.id}", _drift(project, entry))


def add_shared(report: Report, project: Project, outcomes: Mapping[str, Outcome]) -> None:
    secrets = project.config.folder / SECRETS_FILE
    if secrets.exists():
        report.add("secrets.file", "Secrets", _loose_mode(secrets), "only you can read them")
    slots = {
        pinned(slot).path + str(slot.row): pinned(slot)
        for outcome in outcomes.values()
        if outcome.compiled
        for slot in outcome.compiled.desired.logins or ()
    }
    loose = [one for slot in slots.values() for one in _loose_mode(Path(slot.path))]
    report.add("logins", "Logins", [*loose, *_shared_tokens(project, list(slots.values()))])

    around = project.surroundings()
    for name, target in project.config.targets.items():
        for variable, value in target.environment.items() if target.enabled else ():
            if around.secrets.resolve(value) is None:
                cause = f"{variable} of the target `{name}` is unset or blank"
                place = project.config.place("targets", name, "environment", variable)
                unset = Diagnostic(Rule.SECRET_UNSET, cause, "Set it, or remove the entry.", place)
                report.add(f"targets.{name}.environment", f"Target {name}", [unset])


def _installed(project: Project, compiled: Compiled, draft: Draft) -> Iterator[Diagnostic]:
    harness, desired = compiled.harness, compiled.desired
    command = harness.command or harness.acp_command[0]
    if not find_program(command, (project.environ | desired.variables).get("PATH", "")):
        remedy = f"Install {harness.title}, or set PATH in the profile's `environment`."
        yield Diagnostic(
            Rule.NOT_INSTALLED, f"`{command}` is not on PATH", remedy, draft.place("kind")
        )
    if draft.profile.home and not desired.home_exists:
        remedy = "Create it if you want to keep instructions there."
        yield Diagnostic(
            Rule.NO_HOME_YET, f"{desired.home} does not exist", remedy, draft.place("home")
        )


def _ambient_keys(project: Project, compiled: Compiled, draft: Draft) -> list[str]:
    passed_on = project.environ.keys() - compiled.desired.removed - draft.key_sources.keys()
    return sorted(compiled.harness.keys_among(draft, passed_on))


def _signed_in(
    project: Project, compiled: Compiled, draft: Draft, sessions: list[SessionPlan]
) -> Iterator[Diagnostic]:
    states = {login.state for entry in sessions[:1] for login in entry.shown_logins}
    has_key = _ambient_keys(project, compiled, draft) or compiled.harness.keys_among(
        draft, draft.variables
    )
    if states == {"signed out"} and not has_key:
        cause = f"{compiled.desired.home} has no login"
        remedy = f"Run `mj run {draft.name}` and sign in there, unless its settings hold a key."
        yield Diagnostic(Rule.SIGNED_OUT, cause, remedy, draft.place("home"))


def _loaded_from_outside(compiled: Compiled, draft: Draft) -> Iterator[Diagnostic]:
    for written in compiled.harness.outside_paths:
        path = draft.around.config.expand(written)
        own = Path(os.path.realpath(path.parent)) == Path(os.path.realpath(draft.home))
        if not own and (path.is_file() or (path.is_dir() and any(path.iterdir()))):
            cause = f"{compiled.harness.title} can also load {written}, in any profile"
            remedy = "Move it into the home or `files` of the profiles that should have it."
            yield Diagnostic(Rule.LOADED_FROM_OUTSIDE, cause, remedy, Place(path))


def _models(draft: Draft) -> Iterator[Diagnostic]:
    offered, chosen = draft.models, draft.profile.models
    if offered is None:
        yield not_checked("`models`, as mj has no catalog for this profile", draft.place("models"))
        return
    for index, entry in enumerate(chosen):
        if entry not in offered:
            cause = f"`models` lists `{entry}`, which the provider does not offer"
            yield Diagnostic(
                Rule.UNLISTED_MODEL, cause, suggest(entry, offered), draft.place("models", index)
            )
    for name, document in draft.documents.items():
        if isinstance(model := document.value.get("model"), str):
            place = place_in(draft.origins[name], ("model",))
            if model not in offered:
                cause = f"the default model `{model}` is not in the provider's catalog"
                yield Diagnostic(Rule.UNLISTED_MODEL, cause, suggest(model, offered), place)
            elif chosen and model not in chosen:
                cause = f"the default model `{model}` is not in the profile's `models`"
                yield Diagnostic(Rule.UNLISTED_MODEL, cause, "Add it to the list.", place)
    if len(offered) > _MANY_MODELS and not chosen:
        remedy = f'List the ones that you use, such as models = ["{offered[0]}"].'
        yield Diagnostic(
            Rule.MANY_MODELS, f"the provider offers {len(offered)} models", remedy, draft.place()
        )


def _drift(project: Project, entry: SessionPlan) -> Iterator[Diagnostic]:
    for change in entry.changes:
        if change.drift or any(edit.drift for edit in change.keys):
            remedy = (
                f"See `mj plan {entry.id}`. Move the change into the config, or run `mj apply`."
            )
            place = Place(Path(project.home(entry.home), change.path))
            yield Diagnostic(Rule.DRIFT, f"{change.path} was changed in the session", remedy, place)


def _loose_mode(path: Path) -> Iterator[Diagnostic]:
    if path.is_file() and path.stat().st_mode & 0o077:
        remedy = "Run `mj doctor --fix`, which sets its mode to 600."
        yield Diagnostic(Rule.LOOSE_MODE, f"other users can read {path.name}", remedy, Place(path))


def _shared_tokens(project: Project, slots: list[Slot]) -> Iterator[Diagnostic]:
    holders: dict[str, Slot] = {}
    for slot in slots:
        with suppress(OSError):
            token = Store(project, slot).read_home().token
            if token and (other := holders.setdefault(token, slot)) is not slot:
                cause = f"{other.home} and {slot.home} hold the same refresh token"
                remedy = "Delete one copy and sign in afresh there, or give both profiles one home."
                yield Diagnostic(Rule.SHARED_TOKEN, cause, remedy, Place(Path(slot.path)))
