"""Which profile is the one for a directory."""

import os
from pathlib import Path

from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.schema.config import Config
from mj.schema.diagnostics import Rule, fault


def bound_to(config: Config, cwd: Path) -> list[str]:
    """The profiles with the longest of all `directories` that holds `cwd`."""
    depths = [
        (len(folder.parts), name)
        for name, profile in (config.profiles | config.salvaged).items()
        for written in (profile.directories if profile.enabled else ())
        if cwd.is_relative_to(folder := Path(os.path.realpath(config.expand(written))))
    ]
    return sorted({name for depth, name in depths if depth == max(depths)[0]})


def default_session(project: Project, cwd: Path) -> str:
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
    raise fault(Rule.UNKNOWN_NAME, cause, f"Name one of {', '.join(nearest)}.")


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
