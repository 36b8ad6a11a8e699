"""`mj import` and `mj export`: conversations between a profile's own home and a session."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from mj.reconciler.host import conversations
from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Diagnostic, Place, Rule, fault, suggest


@dataclass
class Transfer:
    source: str
    target: str
    copied: int = 0
    diagnostics: list[Diagnostic] = field(default_factory=list)


def transfer(project: Project, name: str, *, inward: bool) -> Transfer:
    row = _recorded(project, name)
    harness, staged = harness_for(row.id.kind), project.home(row.id)
    if not harness.conversations:
        cause = f"{harness.title} keeps its conversations in a form that mj cannot copy"
        raise fault(Rule.REFUSED, cause, f"Use its own export, through `mj exec {name}`.")
    own = str(project.surroundings().home_of(row.profile))
    if not project.config.profiles[row.profile].home:
        cause = f"the profile `{row.profile}` has no `home`, so there is no other place to copy to"
        remedy = "Set `home` to a folder, and apply."
        raise fault(Rule.REFUSED, cause, remedy, project.config.place("profiles", row.profile))
    if not os.path.isdir(own):
        place = project.config.place("profiles", row.profile, "home")
        raise fault(Rule.HOME_MISSING, f"the home {own} is not a folder", "Create it.", place)
    result = Transfer(*((own, staged) if inward else (staged, own)))

    with project.writing():
        for entry in (*harness.conversations, *harness.conversation_indexes):
            # The user's own links are followed; those in a staged home are not.
            ends = [os.path.split(os.path.realpath(f"{own}/{entry}")), (staged, entry)]
            source, target = ends if inward else reversed(ends)
            if entry in harness.conversations:
                copied, diverged = conversations.transfer(
                    source, target, harness.conversation_summaries
                )
                result.copied += copied
                result.diagnostics += [_diverged(Path(result.target, entry, p)) for p in diverged]
            elif lines := conversations.read_index(*source):
                conversations.merge_index(lines, *target, (result.source, result.target))
        conversations.request_rescan(result.target)
    return result


def _recorded(project: Project, name: str) -> Recorded:
    rows = [row for row in project.state.sessions().values() if os.path.isdir(project.home(row.id))]
    named = [row for row in rows if row.id.session == name]
    if not named:
        remedy = suggest(name, {row.id.session for row in rows}) if rows else "Run `mj apply`."
        raise fault(Rule.UNKNOWN_NAME, f"there is no staged home for `{name}`", remedy)
    row = min(named, key=lambda row: row.status == "retired")
    profile = project.config.profiles.get(row.profile)
    if profile is None or profile.kind != row.id.kind:
        cause = (
            f"`{name}` belongs to the {row.id.kind} profile `{row.profile}`, which the config lacks"
        )
        raise fault(Rule.UNKNOWN_NAME, cause, "Declare that profile again; it can stay disabled.")
    return row


def _diverged(path: Path) -> Diagnostic:
    cause = f"{path.name} has changed in both homes, so each keeps its own"
    return Diagnostic(Rule.NOT_COPIED, cause, "Copy the one that you want by hand.", Place(path))
