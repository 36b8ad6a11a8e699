"""Holds an apply to the plan that a person agreed to."""

from collections.abc import Mapping

from mj.reconciler.compiled import compile_profiles
from mj.reconciler.plan import Change, Plan, SessionPlan
from mj.reconciler.survey import Survey
from mj.schema.diagnostics import Rule, fault
from mj.schema.facts import CATALOG_FILE, Network


def check(plan: Plan, approved: Mapping[str, str]) -> None:
    # A host that has gone down since gets nothing written, and must not stop the others.
    down = {entry.id for entry in plan.sessions if entry.unreachable and not entry.fingerprint}
    differing = approved.items() ^ plan.approval().items()
    if names := sorted({home.partition("/")[0] for home, _ in differing} - down):
        listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
        cause = f"the config, a source or the staged home of {listed} has changed since the plan"
        raise fault(Rule.STALE_PLAN, cause, "Plan again. Nothing was written.")


def with_catalogs(
    survey: Survey, approved: Mapping[str, str], unattended: bool
) -> Mapping[str, str]:
    """A provider's new URL gets the key only now. The approval then covers its catalog too."""
    urls = {
        name: outcome.draft.needs.catalog.url
        for name, outcome in survey.compile().outcomes.items()
        if outcome.facts.unfamiliar_provider and outcome.draft and outcome.draft.needs.catalog
    }
    if not urls:
        return approved
    check(agreed := survey.plan(unattended=unattended), approved)
    # A session that is blocked has shown nobody its URL.
    shown = {entry.profile for entry in agreed.sessions if entry.compiled}
    waiting = {name: url for name, url in urls.items() if name in shown}
    # The sources are read again, and may name yet another URL by now.
    survey.outcomes |= compile_profiles(survey.project, waiting, Network.FAMILIAR, waiting.items())
    whole = survey.plan(unattended=unattended)
    work = {entry.label: _apart_from_catalog(entry) for entry in agreed.sessions}
    covered = {
        entry.label
        for entry in whole.sessions
        if entry.profile in waiting
        if entry.action == "blocked" or _apart_from_catalog(entry) == work.get(entry.label)
    }
    return {label: seen for label, seen in approved.items() if label not in covered} | {
        label: seen for label, seen in whole.approval().items() if label in covered
    }


def _apart_from_catalog(entry: SessionPlan) -> list[Change]:
    return [change for change in entry.changes if change.path != CATALOG_FILE]
