"""`mj doctor`: the compiler's diagnostics, the harnesses' own rules, git's, and the machine's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from mj.reconciler import nesting
from mj.renderers import compiler
from mj.renderers.draft import Surroundings
from mj.renderers.runtimes import check_pins
from mj.schema import loader, locations
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Rule, not_checked
from mj.schema.facts import Network
from mj.schema.seats import AUTO
from mj.workflows import hermetic
from mj.workflows.doctor import secrets
from mj.workflows.doctor.cloud import add_cloud
from mj.workflows.doctor.declared import add_pins
from mj.workflows.doctor.profiles import add_profile
from mj.workflows.doctor.report import Report
from mj.workflows.hermetic import Checkout

# The reconciler is most of mj, and `--ci` has no use for it.
lazy from mj.workflows.doctor.machine import add_machine


def examine(
    given: Path | None,
    environ: Mapping[str, str],
    *,
    ci: bool,
    network: Network,
    fetch: bool = False,
    original: Path | None = None,
) -> Report:
    """With `ci`, only the repository is read, and with `fetch` the commits that it pins.

    `original` is the work tree that the repository is a scratch copy of, if it is one.
    """
    outside, _ = nesting.outside(environ)
    report, checkout = Report(Path.cwd()), None
    try:
        path = locations.find_config(given, outside)
        checkout = Checkout.around(path, outside)
        report.root, report.config, report.listed = checkout.root, path, checkout.files or {}
        report.add("git", "Git", checkout.failure)
        if ci:
            config = hermetic.load(path, checkout.root)
        else:
            config = loader.load_despite_faults(
                locations.layers(path), locations.user_home(outside)
            )
    except Fault as failure:
        rest = not_checked("all the rest, until the config loads")
        report.add("config", "Config", [*failure.diagnostics, rest])
        if checkout:
            secrets.check_unloaded(report, path.parent, checkout)
        return report

    lenient = hermetic.with_salvaged(config)
    _add_config(report, lenient)
    with report.catching("profiles", "Profiles"):
        if ci:
            with hermetic.fetching(outside, wanted=fetch) as pinned:
                repository = replace(checkout.repository(config), original=original)
                _add_repository(report, hermetic.surroundings(config, repository, pinned))
        else:
            add_machine(report, config, environ, network)
    with report.catching("git", "Git"):
        secrets.check(report, lenient, checkout)
    report.silence(config.top.doctor.ignore)
    return report


def _add_config(report: Report, config: Config) -> None:
    found = [one for key, own in config.diagnostics.items() if key[0] != "profiles" for one in own]
    enabled = {name for name, profile in config.profiles.items() if profile.enabled}
    for session in config.sessions.values():
        found += config.target_faults(session) if session.profile in enabled else []
    if config.top.profiles and not enabled and not config.broken:
        cause, remedy = "no profile is enabled", "Enable one, or add one with `mj setup`."
        found.append(Diagnostic(Rule.NO_PROFILES, cause, remedy, config.place("profiles")))
    report.add("config", "Config", found, f"{config.path.name} loads")


def _seats_without_profile(config: Config) -> Iterator[Diagnostic]:
    kinds = {profile.kind for profile in config.profiles.values() if profile.enabled}
    for seat, choices in config.seats.items():
        kind = config.team.kind_for(seat)
        if kind and kind not in kinds and all(choice.model == AUTO for choice in choices):
            cause = f"the seat `{seat}` is empty: no enabled profile is of the kind {kind}"
            remedy = "Add one, or choose another preset."
            yield Diagnostic(Rule.SEAT_EMPTY, cause, remedy, config.place("team", "preset"))
    yield not_checked("which models the profiles offer")


def _add_repository(report: Report, around: Surroundings) -> None:
    config = around.config
    for name in config.top.profiles:
        found, draft = list(config.diagnostics.get(("profiles", name), [])), None
        if profile := config.profiles.get(name):
            found += compiler.check_table(name, around)
            if profile.enabled:
                found += check_pins(config, name)
                draft = hermetic.compile_profile(name, around)
            else:
                found.append(not_checked("its files, as it is disabled"))
        add_profile(report, name, found, draft, "it compiles")
        if draft:
            add_cloud(report, draft)
    add_pins(report, around)
    if config.seats:
        report.add("seats", "Seats", _seats_without_profile(config))
    unseen = not_checked("homes, logins, installed harnesses and drift")
    report.add("machine", "This machine", [unseen])
