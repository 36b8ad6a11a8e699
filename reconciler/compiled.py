"""Compiles profiles, each once however many sessions it has, and fingerprints the result."""

import os
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from mj.reconciler import guard
from mj.reconciler.gather import gather
from mj.reconciler.host import fingerprints
from mj.reconciler.host.scan import folders_above
from mj.reconciler.logins.store import check_account
from mj.reconciler.project import Project
from mj.renderers import compiler, targets
from mj.renderers.draft import Draft
from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.base import Harness
from mj.schema.config import Placement
from mj.schema.desired import Desired, Policy
from mj.schema.diagnostics import Diagnostic, Fault, Rule, has_errors
from mj.schema.documents import unreadable
from mj.schema.facts import Facts, Network


@dataclass(frozen=True)
class Compiled:
    desired: Desired
    fingerprints: dict[str, str]

    @cached_property
    def harness(self) -> Harness:
        return harness_for(self.desired.kind)

    @cached_property
    def owned(self) -> dict[str, str]:
        """The files that mj still answers for once the home exists."""
        files = self.desired.files
        return {
            path: fingerprint
            for path, fingerprint in self.fingerprints.items()
            if files[path].policy is not Policy.ONCE
        }

    def of_sources(self) -> dict[str, str]:
        """The fingerprints by the path that each is copied from."""
        return {
            file.content: self.fingerprints[path]
            for path, file in self.desired.files.items()
            if isinstance(file.content, str)
        }

    @cached_property
    def folders(self) -> set[str]:
        """The folders that hold owned files."""
        return folders_above(self.owned)


@dataclass
class Outcome:
    """What became of a profile. With no result and no error, it is skipped."""

    compiled: Compiled | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    skipped_because: str | None = None
    draft: Draft | None = None
    facts: Facts = field(default_factory=Facts)
    _placed: dict[Placement, Outcome] = field(default_factory=dict)
    _too_old: list[Diagnostic] | None = None

    def placed(self, placement: Placement, project: Project) -> Outcome:
        """This machine's harness counts only for its own sessions. Another is judged at launch."""
        target = project.config.targets.get(placement.target)
        if self.compiled and self.draft and target and target.is_local:
            if self._too_old is None:
                found = guard.installed_version(project, self.compiled.desired)
                self._too_old = _attributed(self.draft, found)
            if self._too_old:
                return Outcome(None, self.diagnostics + self._too_old, draft=self.draft)
        return self._rendered(placement, project)

    def _rendered(self, placement: Placement, project: Project) -> Outcome:
        """For a session that is not like the profile's own. Equal results are shared."""
        # `localhost` too can be declared as a container.
        is_plain = not targets.is_unconstrained(project.config, placement.target)
        if (placement == Placement() and is_plain) or not (self.compiled and self.draft):
            return self
        if placement not in self._placed:
            draft, base = compiler.placed(self.draft, placement), self.compiled
            outcome = self._placed[placement] = Outcome(draft=draft)
            with draft.reporting():
                desired = compiler.render(draft, self.facts)
                known = filter(None, (other.compiled for other in (self, *self._placed.values())))
                if not has_errors(draft.diagnostics):
                    alike = next((other for other in known if other.desired == desired), None)
                    outcome.compiled = alike or fingerprinted(
                        project, desired, project.key, base.of_sources()
                    )
            outcome.diagnostics = self.diagnostics + _attributed(draft, draft.diagnostics)
        return self._placed[placement]


def _attributed(draft: Draft, found: list[Diagnostic]) -> list[Diagnostic]:
    return [replace(draft.around.library.anchored(one), profile=draft.name) for one in found]


def compile_profiles(
    project: Project,
    names: Iterable[str],
    network: Network,
    agreed: Container[tuple[str, str]] = (),
) -> dict[str, Outcome]:
    """`agreed` holds each (profile, URL of a catalog) that counts as familiar, though it is new."""
    config, around = project.config, project.surroundings(online=network is not Network.OFFLINE)
    project.check_commit()
    outcomes, drafts = {}, []
    for name in names:
        outcome = outcomes[name] = Outcome(
            None, list(config.diagnostics.get(("profiles", name), []))
        )
        if (profile := config.profiles.get(name)) is None:
            outcome.skipped_because = "mj has no such harness"
            continue
        outcome.diagnostics += compiler.check_table(name, around)
        if not profile.enabled:
            outcome.skipped_because = "the profile is disabled"
            continue
        draft = outcome.draft = compiler.resolve(name, around)
        errors = [found for found in draft.diagnostics if found.is_error]
        if has_errors(outcome.diagnostics):
            continue
        if profile.optional and is_absent_here(errors):
            outcome.skipped_because = f"optional, and {errors[0].cause}"
        elif errors:
            outcome.diagnostics += draft.diagnostics
        else:
            drafts.append(draft)

    # Profiles often share their skills.
    seen: dict[str, str] = {}
    for draft, facts in zip(drafts, gather(project, drafts, network, agreed), strict=True):
        outcome = outcomes[draft.name]
        try:
            if isinstance(facts, Fault):
                raise facts
            outcome.facts, outcome.compiled = facts, _finish(project, draft, facts, seen)
        except Fault as failure:
            outcome.diagnostics += failure.diagnostics
        outcome.diagnostics += draft.diagnostics
    for name, outcome in outcomes.items():
        outcome.diagnostics = [
            replace(around.library.anchored(found), profile=name)
            for found in dict.fromkeys(outcome.diagnostics)
        ]
    # Once more, as a checkout may have changed the sources while they were being read.
    project.check_commit(around.library.local_files)
    return outcomes


def is_absent_here(errors: list[Diagnostic]) -> bool:
    rules = {found.rule for found in errors}
    return Rule.HOME_MISSING in rules or rules == {Rule.SECRET_UNSET}


def _finish(project: Project, draft: Draft, facts: Facts, seen: dict[str, str]) -> Compiled:
    desired = compiler.render(draft, facts)
    if has_errors(draft.diagnostics):
        raise Fault
    check_account(project, desired)
    return fingerprinted(project, desired, project.key, seen)


def fingerprinted(project: Project, desired: Desired, key: bytes, seen: dict[str, str]) -> Compiled:
    """Other hosts have another `key` than this machine. `seen` has, and gets, sources' results."""
    name = "sources" if key == project.key else "sources-sent"
    index = fingerprints.Index(f"{project.folder}/work/{desired.profile}.{name}", key)
    found, sources = {}, set()
    for path, (content, mode, _) in desired.files.items():
        if isinstance(content, bytes):
            found[path] = fingerprints.with_mode(fingerprints.digest(key, content), mode)
            continue
        if content not in seen:
            try:
                seen[content] = index.fingerprint(content, os.stat(content), content, None)
            except OSError as error:
                raise unreadable(content, error) from None
        found[path] = seen[content]
        sources.add(content)
    index.save_if_worthwhile(sources)
    return Compiled(desired, found)
