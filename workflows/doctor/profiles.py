"""The checks of a compiled profile that are the same in CI and on a machine."""

from collections.abc import Iterator

from mj.renderers.draft import Draft
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Diagnostic, Fault, Rule, not_checked, suggest
from mj.schema.documents import place_in
from mj.workflows.doctor.declared import add_policy
from mj.workflows.doctor.report import Report
lazy from mj.reconciler.project import Project
lazy from mj.workflows.accounts.models import cache
lazy from mj.workflows.accounts.models.cache import Offer

_MANY_MODELS = 50


def add_profile(
    report: Report, name: str, found: list[Diagnostic], draft: Draft | None, passed: str
) -> None:
    check, title = f"harness.{name}", f"Profile {name}"
    if draft is None:
        report.add(check, title, found)
        return
    try:
        harness_for(draft.profile.kind).lint(draft)
    except Fault as failure:
        draft.diagnostics += failure.diagnostics
    report.drafts.append(draft)
    report.add(check, title, map(draft.around.library.anchored, found + draft.diagnostics), passed)
    add_policy(report, draft)
    # With no provider to ask, a catalog holds only the user's own entries.
    offered = None if draft.around.repository else draft.models or None
    listed = f"{len(offered)} in the catalog" if offered else ""
    current = None
    if not offered and not draft.around.repository and (offer := _last_probed(draft)):
        offered, current = [model.value for model in offer.models] or None, offer.model
        listed = f"{len(offer.models)} advertised"
    report.add(f"{check}.catalog", f"Models of {name}", _models(draft, offered, current), listed)


def _last_probed(draft: Draft) -> Offer | None:
    """What `mj models` found for these very settings. Doctor itself starts no agent."""
    project = Project.of(draft.around.config, draft.around.environ)
    offer = cache.load(project, draft.name)
    is_about_it = offer and offer.settings == cache.settings_digest(project, draft)
    return offer if is_about_it else None


def _models(draft: Draft, offered: list[str] | None, current: str | None) -> Iterator[Diagnostic]:
    """`current` is the model that a probe found in use, under the name that the agent gives it."""
    chosen, rule = draft.profile.models, Rule.UNLISTED_MODEL
    if current and chosen and current not in chosen:
        cause = f"the default model `{current}` is not in the profile's `models`"
        yield Diagnostic(rule, cause, "Add it to the list.", draft.place("models"))
    for name, document in () if current else draft.documents.items():
        if isinstance(model := document.value.get("model"), str):
            if offered is not None and model not in offered:
                problem, remedy = "is not in the provider's catalog", suggest(model, offered)
            elif chosen and model not in chosen:
                problem, remedy = "is not in the profile's `models`", "Add it to the list."
            else:
                continue
            place = place_in(draft.origins[name], ("model",))
            yield Diagnostic(rule, f"the default model `{model}` {problem}", remedy, place)
    if offered is None:
        if chosen or draft.needs.catalog:
            yield not_checked("which models the provider offers")
        return
    for index, entry in enumerate(chosen):
        if entry not in offered:
            cause = f"`models` lists `{entry}`, which the provider does not offer"
            yield Diagnostic(rule, cause, suggest(entry, offered), draft.place("models", index))
    if len(offered) > _MANY_MODELS and not chosen:
        cause = f"the provider offers {len(offered)} models"
        remedy = f'List the ones that you use, such as models = ["{current or offered[0]}"].'
        yield Diagnostic(Rule.MANY_MODELS, cause, remedy, draft.place())
