"""Compiles a profile: `resolve` says what is needed, `render` makes the desired state."""

import os
from functools import partial

from mj.renderers import declared, policy, targets
from mj.renderers.declared import servers
from mj.renderers.draft import Draft, Surroundings
from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.base import Harness
from mj.renderers.mentions import stage_home_paths, stage_mentions
from mj.renderers.repository import NOWHERE
from mj.renderers.runtimes import declared_pins
from mj.schema.config import Placement
from mj.schema.desired import Desired, File
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault, not_checked
from mj.schema.documents import unreadable
from mj.schema.facts import Facts
from mj.schema.masking import is_credential_name
from mj.schema.secrets import FromEnv, FromSecret, Value
from mj.schema.values import strings_in

# Keys of a profile that only some harnesses take.
_HARNESS_KEYS = (
    "codex_profile",
    "guardian_review_model",
    "muse_auto_review",
    "claude_permission_mode",
)


def check_table(name: str, around: Surroundings) -> list[Diagnostic]:
    """The faults of a profile's own table, which count even when it is disabled."""
    profile = around.config.profiles[name]
    harness, found = harness_for(profile.kind), []

    def report(cause: str, remedy: str, *key: str | int) -> None:
        place = around.config.place("profiles", name, *key)
        found.append(Diagnostic(Rule.INVALID_VALUE, cause, remedy, place))

    for key in _HARNESS_KEYS:
        if getattr(profile, key) is not None and key not in harness.profile_keys:
            report(f"`{key}` does not apply to a {harness.title} profile", "Remove it.", key)
    for variable in profile.environment:
        if remedy := harness.reserved_variables().get(variable):
            report(
                f"mj sets {variable} for {harness.title} itself", remedy, "environment", variable
            )
    if not harness.has_settings:
        for key, unusable in (("settings", profile.settings), ("auth", profile.auth == "login")):
            if unusable:
                report(f"{harness.title} has no settings file and no login", "Remove it.", key)
    for at, _ in strings_in(profile.settings):
        if at[-1] in ("from_env", "from_secret"):
            remedy = "Put it in the profile's `environment`, and name that variable here."
            report("a reference in `settings` is not resolved", remedy, "settings", *at[:-1])
    if harness.uses_xdg and around.home_of(name).name != harness.kind:
        cause = f"{harness.title} finds its home only in a folder named `{harness.kind}`"
        report(cause, f"Use a home such as ~/accounts/{name}/{harness.kind}.", "home")
    return found


def resolve(name: str, around: Surroundings) -> Draft:
    """Read the profile's sources. The draft's diagnostics hold all that is wrong with them."""
    harness = harness_for(around.config.profiles[name].kind)
    draft = Draft(name, around, (*harness.own_folders, *harness.never_staged, *harness.login_files))
    try:
        _check_roots(draft, harness)
        declared.collect(draft)
        harness.resolve(draft)
        _stage_entries(draft, harness)
        harness.link(draft)
        declared.add(draft, harness)
        _resolve_environment(draft)
        _check_variables(draft)
        draft.unplaced = draft.copy()
        declared.place(draft, harness, Placement())
    except Fault as failure:
        draft.diagnostics += failure.diagnostics
        draft.partial = True
    found = dict.fromkeys(draft.diagnostics + draft.walker.warnings)
    draft.diagnostics = list(map(around.library.anchored, found))
    return draft


def render(draft: Draft, facts: Facts) -> Desired:
    harness = harness_for(draft.profile.kind)
    draft.partial |= facts.unfamiliar_provider
    harness.render(draft, facts)
    policy.enforce(draft, harness)
    launched = draft.around.environ.keys() - draft.removed | {*draft.variables, *draft.deferred}
    return Desired(
        profile=draft.name,
        kind=draft.profile.kind,
        home=draft.home,
        home_exists=draft.home.is_dir(),
        is_provisional=facts.unfamiliar_provider,
        files=draft.files,
        documents=draft.documents,
        logins=None if draft.logins is None else tuple(draft.logins),
        auth=draft.auth,
        variables=draft.variables,
        deferred=draft.deferred,
        dispensable=frozenset(draft.dispensable),
        removed=frozenset(draft.removed),
        key_variables=frozenset(harness.keys_among(draft, launched)),
        declared={name: _steady_value(draft, value) for name, value in draft.environment.items()}
        | declared_pins(draft.around.config, draft.name),
        secrets=frozenset(draft.known_secrets()),
        policies=policy.bind(draft),
        sources=frozenset(draft.consulted | draft.walker.visited),
    )


def placed(draft: Draft, placement: Placement) -> Draft:
    """The draft for another session than the profile's own, with only its new diagnostics."""
    assert draft.unplaced
    other = draft.unplaced.copy()
    other.diagnostics = []
    harness = harness_for(draft.profile.kind)
    declared.place(other, harness, placement)
    if placement.target in draft.around.config.targets:
        targets.place(other, harness, placement.target)
        with other.reporting():
            _resolve_environment(other)
    return other


def _steady_value(draft: Draft, value: Value) -> str:
    """What is the same for every caller."""
    if isinstance(value, FromEnv):
        return f"from_env {value.name}"
    command = draft.around.secrets.command(value)
    return f"command {command.argv}" if command else draft.around.secrets.resolve(value) or ""


def _check_roots(draft: Draft, harness: Harness) -> None:
    for key, root in (("home", draft.home), ("files", draft.overlay)):
        place = partial(draft.place, key)
        if root is None or not getattr(draft.profile, key):
            continue
        if root.is_relative_to(NOWHERE):
            draft.diagnostics.append(_outside_repository(draft, key, place()))
        elif os.path.isdir(root) or (key == "home" and harness.home_is_optional):
            draft.walker.check_overlap(root, place)
            continue
        elif key == "files":
            cause = f"`files` names {root}, which is not a folder"
            remedy = "Create it, or correct the path. It starts at the config's folder."
            draft.report(Rule.FILE_MISSING, cause, remedy, place())
        elif draft.around.repository and draft.profile.optional:
            draft.diagnostics.append(
                not_checked("`home`, which the repository does not hold", place())
            )
        else:
            cause = f"the home {root} is not a folder on this machine"
            remedy = "Correct `home`, create it, or set `optional = true` to skip the profile."
            draft.report(Rule.HOME_MISSING, cause, remedy, place())
        draft.partial = True
    real_overlay = draft.overlay and os.path.realpath(draft.overlay)
    if real_overlay and draft.around.config.folder.is_relative_to(real_overlay):
        cause = "`files` holds the config's own folder, so secrets.toml would be staged"
        remedy = "Move the harness's files into a folder of their own, and name that."
        raise fault(Rule.OVERLAP, cause, remedy, draft.place("files"))


def _outside_repository(draft: Draft, key: str, place: Place | None) -> Diagnostic:
    repository, config = draft.around.repository, draft.around.config
    if (
        key == "files"
        and repository
        and repository.contains(config.expand(draft.profile.files or ""))
    ):
        cause = "git holds nothing in the folder that `files` names, so a clone will lack it"
        return Diagnostic(
            Rule.ENTRY_SKIPPED, cause, "Add a file to it that git does not ignore.", place
        )
    return not_checked(f"`{key}`, which the repository does not hold", place)


def _stage_entries(draft: Draft, harness: Harness) -> None:
    if draft.overlay and os.path.isdir(draft.overlay):
        draft.consulted.add(f"{draft.overlay}/")
        try:
            names = set(os.listdir(draft.overlay)) - {".git", ".DS_Store"} - harness.entries.keys()
        except OSError as error:
            raise unreadable(draft.overlay, error) from None
        for name in sorted(names):
            for relative, source, mode in draft.walker.walk(draft.overlay, name):
                draft.files[relative] = File(source, mode)
        for name in (*harness.never_staged, *harness.login_files):
            if draft.exists(path := draft.overlay / name):
                cause = f"{name} in `files` is not staged: logins and state belong in the home"
                draft.report(Rule.ENTRY_SKIPPED, cause, "Move it out of git.", Place(path))
    for entry, ownership in harness.entries.items():
        draft.stage(entry, ownership)
    if draft.overlay:
        _drop_shadowed(draft)
    stage_mentions(draft, harness.instruction_files(draft))
    stage_home_paths(draft, harness.home_variable)


def _drop_shadowed(draft: Draft) -> None:
    """Where one layer has a file and the other a folder, `files` wins."""
    for path in list(draft.files):
        parent = path
        while (parent := parent.rpartition("/")[0]) and parent not in draft.files:
            pass
        if parent:
            assert draft.overlay
            del draft.files[path if os.path.isfile(draft.overlay / parent) else parent]


def _resolve_environment(draft: Draft) -> None:
    secrets = draft.around.secrets
    for name, written in draft.environment.items():
        if name in draft.variables or name in draft.removed:
            continue
        if not isinstance(written, str) and name in draft.profile.environment:
            draft.key_sources[name] = draft.source_of(name)
        if draft.defer(name):
            continue
        if (value := draft.one_line(name, secrets.resolve(written))) is not None:
            draft.variables[name] = value
            if isinstance(written, FromSecret) or is_credential_name(name):
                draft.secrets.add(value)
        elif not isinstance(written, str):
            if isinstance(written, FromEnv):
                where, remedy = "the environment", f"Export {written.name} before running mj."
            else:
                where, remedy = secrets.path.name, f'Add {written.name} = "..." to {secrets.path}.'
            what = "an MCP server's secret" if name.startswith(servers.PREFIX) else name
            cause = f"{what} comes from {written.name} in {where}, where it is unset or blank"
            if name in draft.dispensable and not draft.around.repository:
                # The files must not depend on who has the secret, so the server stays in them.
                draft.variables[name] = ""
                draft.report(Rule.SERVER_LEFT_OUT, cause, remedy, draft.place_of(name))
            else:
                draft.report_unset(written.name, cause, remedy, draft.place_of(name))


def _check_variables(draft: Draft) -> None:
    for name in (name for name, value in draft.variables.items() if "\0" in value):
        cause = f"{name} holds a NUL character in {draft.key_sources.get(name, 'its source')}"
        remedy = "Write the value again, and save the file with the UTF-8 encoding."
        draft.report(Rule.INVALID_VALUE, cause, remedy, draft.place_of(name))
