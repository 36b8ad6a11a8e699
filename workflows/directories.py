"""Which profile is the one for a directory."""

import os
from pathlib import Path

from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Rule
from mj.schema.values import lookup, strings_in


def bound_to(config: Config, cwd: Path) -> list[str]:
    """The profiles with the longest of all `directories` that holds `cwd`.

    From the tables as written: a profile that is broken or disabled must not give way to another.
    """
    ranks = [
        ((len(folder.parts), lookup(table, "enabled") is not False), name)
        for name, table in config.top.profiles.items()
        for _, written in strings_in(lookup(table, "directories"))
        if "\0" not in written
        if cwd.is_relative_to(folder := Path(os.path.realpath(config.expand(written))))
    ]
    best = max((rank for rank, _ in ranks), default=None)
    return sorted({name for rank, name in ranks if rank == best})


def default_session(project: Project, cwd: Path, how: str = "Name") -> str:
    config = project.config
    enabled = [
        name
        for name in config.top.profiles
        if name not in config.profiles or config.profiles[name].enabled
    ]
    nearest, default = bound_to(config, cwd), config.top.default_profile
    cause = f"the `directories` of several profiles hold {cwd}"
    if not nearest and any(section == "profiles" for section, _ in config.broken):
        nearest, cause = enabled, f"a profile that does not load may be the one for {cwd}"
    elif not nearest:
        nearest = [default] if default else enabled
        cause = f"no profile's `directories` hold {cwd}, and there is no `default_profile`"
    if len(nearest) == 1:
        return nearest[0]
    faults = [
        d for key in sorted(config.broken) if key[0] == "profiles" for d in config.diagnostics[key]
    ]
    raise Fault(
        *faults, Diagnostic(Rule.UNKNOWN_NAME, cause, f"{how} one of {', '.join(nearest)}.")
    )


def other_accounts(project: Project, name: str, cwd: Path) -> list[str]:
    """The profiles that `cwd` is bound to, unless the session has the home of one of them."""
    config = project.config
    if not (bound := bound_to(config, cwd)):
        return []
    profiles = config.profiles | config.salvaged
    homes = {
        name: os.path.realpath(config.expand(profile.home)) if profile.home else name
        for name, profile in profiles.items()
    }
    sessions = Survey(project, [name]).selection().wanted()
    is_other = any(homes.get(s.profile) not in map(homes.get, bound) for s in sessions)
    return bound if is_other else []
