"""What doctor says of pins and of the policy, beyond the compiler's diagnostics."""

from collections.abc import Iterator

from mj.renderers import policy
from mj.renderers.draft import Draft, Surroundings
from mj.renderers.harnesses import harness_for
from mj.renderers.runtimes import check_pins, pinned_version
from mj.schema.declarations import Fetched
from mj.schema.diagnostics import Diagnostic, Fault, not_checked
from mj.schema.values import dotted, scalars_in
from mj.workflows.doctor.report import Report


def add_pins(report: Report, around: Surroundings) -> None:
    """Also those that reach no profile here, since they may on another machine."""
    found, own = [], around.library.own
    fetched = [(entry, source) for entry, source in own.bundle.of_type(Fetched) if source.git]
    for entry, source in fetched:
        try:
            around.library.pin(own, entry, source)
        except Fault as failure:
            found += failure.diagnostics
    report.add("lock", "Pins", found, "mj.lock has each of them" if fetched else "")


def add_policy(report: Report, draft: Draft) -> None:
    harness, policies = harness_for(draft.profile.kind), policy.bind(draft)
    rules = [
        rule for rule in policy.LISTS if any(getattr(b.policy, rule) is not None for b in policies)
    ]
    rules += ["min_versions"] * any(harness.kind in b.policy.min_versions for b in policies)
    for rule in rules:
        running = "does not enforce it"
        if settings := draft.enforced.get(rule):
            key = next(at for at, _ in scalars_in(settings))
            running = f"enforces `{dotted(tuple(p for p in key if isinstance(p, str)))}`"
        how = f"mj checks it at plan and launch; {harness.title} {running} while running"
        check, title = f"harness.{draft.name}.policy.{rule}", f"Policy `{rule}` of {draft.name}"
        report.add(check, title, _version(draft, rule), how)


def _version(draft: Draft, rule: str) -> Iterator[Diagnostic]:
    """On a machine, the compile has judged the version."""
    if rule != "min_versions" or not draft.around.repository:
        return
    config = draft.around.config
    if not check_pins(config, draft.name) and (version := pinned_version(config, draft.name)):
        yield from policy.too_old(policy.bind(draft), harness_for(draft.profile.kind), version)
    else:
        yield not_checked("the installed version")
