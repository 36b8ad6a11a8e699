"""The pinned programs on SSH hosts that `mj gc` deletes."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from mj.reconciler.host import removal
from mj.reconciler.host import runtimes as cache
from mj.reconciler.hosts import Host, attempt, side_by_side
from mj.reconciler.project import Project
from mj.reconciler.sites import site_of
from mj.reconciler.state import HomeId, Recorded
from mj.renderers.runtimes import digest, pins_of, recipe
from mj.schema.diagnostics import Fault
from mj.workflows.accounts.runtimes import Unused


class Entry(NamedTuple):
    host: Host
    path: str
    shown: Unused


def unused(project: Project, leaving: Collection[HomeId]) -> list[Entry]:
    """On the hosts of this project's homes: what nothing runs, and no home that stays pins."""
    rows = list(project.state.sessions().values())
    by_host: dict[Host, list[Recorded]] = {}
    for row in rows:
        if not (host := project.sites.host(site_of(row.id))).is_local:
            by_host.setdefault(host, []).append(row)
    own = sorted({site_of(row.id) for row in rows})

    def on(host: Host) -> list[Entry]:
        # Nothing is known of a host that is down, or of the pins of a profile with a fault.
        with suppress(OSError, Fault):
            sites = os.path.dirname(project.sites.folder(site_of(by_host[host][0].id)))
            if idle := host.call(removal.idle_runtimes, sites, own):
                staying = {row.profile for row in by_host[host] if row.id not in leaving}
                pinned = _pinned(project, staying, host)
                return [
                    Entry(host, path, Unused(name, host.shown(path), size))
                    for path, (name, size) in idle.items()
                    if os.path.basename(path) not in pinned
                ]
        return []

    return [entry for found in side_by_side(on, by_host).values() for entry in found]


def _pinned(project: Project, profiles: set[str], host: Host) -> set[str]:
    config = project.config
    if any(("profiles", name) in config.broken for name in profiles):
        raise Fault
    platform = dict.fromkeys(cache.platform(), "") | host.call(cache.platform)
    pins = [
        pin for name in profiles & config.profiles.keys() for pin in pins_of(config, name).values()
    ]
    return {digest(recipe(pin, platform)) for pin in pins}


def collect(entries: Sequence[Entry]) -> list[Unused]:
    """Returns what was deleted. One that has started meanwhile stays, as does a lost host's."""
    return [
        entry.shown
        for entry in entries
        if attempt(entry.host.call, cache.remove, entry.path) is True
    ]
