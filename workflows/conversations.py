"""`mj import` and `mj export`: conversations between a profile's own home and a session."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from mj.reconciler.copying import Folder, copy_conversations
from mj.reconciler.host import conversations, scan, syscalls
from mj.reconciler.hosts import HERE, Unreachable, unwrap
from mj.reconciler.project import Project
from mj.reconciler.sites import session_in, site_of
from mj.reconciler.state import Recorded
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault, suggest
from mj.workflows.accounts.usage import remember


@dataclass
class Transfer:
    source: str
    target: str
    copied: int = 0
    diagnostics: list[Diagnostic] = field(default_factory=list)


def transfer(project: Project, name: str, *, inward: bool) -> Transfer:
    try:
        return _transfer(project, _recorded(project, name), inward)
    except Unreachable as error:
        raise Fault(project.sites.diagnostic(error)) from None


def _transfer(project: Project, row: Recorded, inward: bool) -> Transfer:
    name, host = session_in(row.id), project.sites.host(site_of(row.id))
    harness, staged = harness_for(row.id.kind), project.sites.path(project.home(row.id))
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
    homes = (own, staged) if inward else (staged, own)
    result = Transfer(*((own, host.shown(staged)) if inward else (host.shown(staged), own)))

    if not inward:
        # First, so that a copy in another session cannot pass for the original.
        result.diagnostics += remember(project, [row])
    with project.writing():
        for entry in (*harness.conversations, *harness.conversation_indexes):
            # The user's own links are followed; those in a staged home are not.
            ours = Folder(HERE, *os.path.split(os.path.realpath(f"{own}/{entry}")))
            theirs = Folder(host, staged, entry)
            source, target = (ours, theirs) if inward else (theirs, ours)
            if entry in harness.conversations:
                copied, diverged = copy_conversations(
                    source, target, harness.conversation_summaries
                )
                if copied:
                    target.host.call(syscalls.flush_file_system, target.root)
                result.copied += copied
                result.diagnostics += [_diverged(Path(result.target, entry, p)) for p in diverged]
            elif lines := source.host.call(conversations.read_index, source.root, source.name):
                target.host.call(conversations.merge_index, target.root, target.name, lines, homes)
        (host if inward else HERE).call(conversations.request_rescan, homes[1])
    return result


def _recorded(project: Project, name: str) -> Recorded:
    rows = list(project.state.sessions().values())
    named = sorted(
        (r for r in rows if session_in(r.id) == name), key=lambda r: r.status != "active"
    )

    def exists(row: Recorded) -> bool:
        asked = project.home(row.id), project.work(row.id)
        return unwrap(project.sites.each(scan.presence, [asked], 2)[0])[0]

    if (row := next(filter(exists, named), None)) is None:
        others = {session_in(row.id) for row in rows} - {name}
        remedy = suggest(name, others) if others and not named else "Run `mj apply`."
        raise fault(Rule.UNKNOWN_NAME, f"there is no staged home for `{name}`", remedy)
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
