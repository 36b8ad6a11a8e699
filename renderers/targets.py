"""What a session's target adds to its profile: variables, a note, and the unconstrained policy."""

import os
import re
from functools import partial

from mj.renderers import policy
from mj.renderers.declared.instructions import append_text
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.renderers.harnesses.unconstrained import FORMS, WITHOUT_GUARDIAN, Unconstrained
from mj.renderers.runtimes import digest
from mj.schema.config import Config
from mj.schema.desired import Desired
from mj.schema.diagnostics import Diagnostic, Rule
from mj.schema.documents import place_in
from mj.schema.values import strings_in, with_value

# Variables that describe the target, so that a plan shows a change and `mj run` asks about it.
PREFIX = "MJ_TARGET_"
_PATH = re.compile(r"""(?<![^\s"'=])/[^\s"';|&)\\]+""")
_HOOKS = "hooks.json"
_NOTE = """\
## This environment is disposable

You are running in {}. Whatever you install or write outside the working directory can be gone
when the session ends. Commit and push work that has to last."""


def is_disposable(config: Config, name: str) -> bool:
    target = config.targets[name]
    return target.kind != "bare" or config.machines[target.machine].kind == "aws-ec2"


def is_unconstrained(config: Config, name: str) -> bool:
    target = config.targets.get(name)
    return bool(target and (target.permissions == "yolo" or is_disposable(config, name)))


def place(draft: Draft, harness: Harness, name: str) -> None:
    config = draft.around.config
    target, where = config.targets[name], partial(config.place, "targets", name)
    if not target.is_local:
        _check_paths(draft, name)
    if target.kind != "bare":
        _check_variables(draft, harness, name)
        for variable in target.environment.keys() - draft.environment.keys():
            draft.declared_at[variable] = partial(where, "environment", variable)
        draft.environment = target.environment | draft.environment
        _describe(draft, "IMAGE", target.image or "")
        if written := sorted(target.environment.items()):
            names = ", ".join(variable for variable, _ in written)
            _describe(draft, "ENVIRONMENT", f"{names} ({digest(ascii(written))[:16]})")
    if is_disposable(config, name):
        surroundings = "a cloud instance" if target.kind == "bare" else "a container"
        with draft.reporting():
            append_text(draft, harness, _NOTE.format(surroundings), where)
    if is_unconstrained(config, name):
        _unconstrain(draft, harness, name)
    elif not target.is_local:
        draft.diagnostics += missing_guardian(config, harness, name)


def _check_variables(draft: Draft, harness: Harness, name: str) -> None:
    """Those of a container's that mj would override."""
    config, form = draft.around.config, FORMS[harness.kind](draft.profile, {})
    reserved = {*harness.reserved_variables(), "MJ_SESSION_ID"}
    forced = {**form.variables, **form.if_disposable}
    for variable, value in config.targets[name].environment.items():
        is_mjs = variable in reserved or variable.startswith(PREFIX)
        if is_mjs or forced.get(variable, value) != value:
            cause = f"mj sets {variable} for {harness.title} itself"
            place = config.place("targets", name, "environment", variable)
            draft.report(Rule.INVALID_VALUE, cause, "Remove it.", place)


def _check_paths(draft: Draft, name: str) -> None:
    """A harness goes on without a hook that it cannot find, even one that guards it.

    Such a path is not rewritten: the host may have the file, and Codex trusts a hook by its text.
    """
    config = draft.around.config
    if draft.around.repository or Rule.ENTRY_SKIPPED.code in config.top.doctor.ignore:
        return
    own = tuple(f"{folder}/" for folder in (config.user_home, config.folder, *draft.roots))
    texts = [
        (file, key, text)
        for file, document in draft.documents.items()
        if not document.rules.policies.get(())  # A harness's own state.
        for key, text in strings_in(document.value)
    ]
    for file, key, text in [*texts, (_HOOKS, (), draft.text_of(_HOOKS) or "")]:
        for path in _PATH.findall(text):
            # Skills are staged, and named a second time by their staged paths.
            if path.startswith(own) and os.path.isfile(path) and not path.endswith("/SKILL.md"):
                cause = f"{file} names {path}, a file of this machine, in a session on `{name}`"
                remedy = "Name a staged copy through the harness's home variable, or put it there."
                place = place_in(draft.origins.get(file, ()), key) or draft.place()
                draft.report(Rule.ENTRY_SKIPPED, cause, remedy, place)


def _describe(draft: Draft, aspect: str, value: str) -> None:
    draft.environment[PREFIX + aspect] = draft.variables[PREFIX + aspect] = value


def _unconstrain(draft: Draft, harness: Harness, name: str) -> None:
    for bound in policy.bind(draft):
        if not policy.allows([bound], "permission_modes", "yolo", *harness.choices.unguarded):
            cause = f"{bound.label} does not allow `yolo`, which the target `{name}` runs in"
            remedy = "Use a guarded bare target, or add `yolo` to `permission_modes`."
            draft.report(Rule.BREACH, cause, remedy, draft.around.config.place("targets", name))
            return
    _describe(draft, "PERMISSIONS", "yolo")
    if main := draft.main_document:
        settings = draft.documents[main].value
        for key, value in FORMS[harness.kind](draft.profile, settings).settings.items():
            settings = with_value(settings, key, value)
        draft.revise(main, settings)


def at_launch(
    config: Config, desired: Desired, name: str, variables: dict[str, str]
) -> tuple[dict[str, str], tuple[str, ...]]:
    """`variables` as the target's policy changes them, and the arguments for the harness's CLI."""
    form = Unconstrained()
    if is_unconstrained(config, name):
        form = FORMS[desired.kind](config.profiles[desired.profile], {})
    changed = {**variables, **form.variables}
    changed |= form.if_disposable if is_disposable(config, name) else {}
    for variable, word in form.words.items():
        changed[variable] = " ".join([*variables.get(variable, "").split(), word])
    return changed, form.arguments


def missing_guardian(config: Config, harness: Harness, name: str) -> list[Diagnostic]:
    if harness.kind not in WITHOUT_GUARDIAN or is_disposable(config, name):
        return []
    cause = f"{harness.title} has no sandbox and no reviewer, and `{name}` is a bare target"
    remedy = "Run it on a container target."
    return [Diagnostic(Rule.NO_GUARDIAN, cause, remedy, config.place("targets", name))]
