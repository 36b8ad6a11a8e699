"""Pinned programs on an SSH host: fetched on this machine, and verified and unpacked there."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from mj.reconciler import runtimes
from mj.reconciler.host import locks
from mj.reconciler.host import runtimes as cache
from mj.reconciler.hosts import Host
from mj.reconciler.patience import patiently
from mj.reconciler.project import Project
from mj.renderers.runtimes import Pin, digest, recipe
from mj.schema.facts import Network

_PIECE_BYTES = 4 << 20


def lease(
    project: Project,
    site: str,
    pin: Pin,
    held: ExitStack,
    network: Network,
    on_install: Callable[[str], None] | None,
) -> str:
    """The pin's entry in the host's cache, installed, and leased until `held` ends."""
    host = project.sites.remote(site)
    platform = dict.fromkeys(cache.platform(), "") | host.call(cache.platform)
    steps = recipe(pin, platform)
    entry = f"{os.path.dirname(project.sites.folder(site))}/.runtimes/{digest(steps)}"
    held.enter_context(host.hold(locks.leased, entry))
    if host.call(cache.program, entry):
        return entry
    runtimes.check_online(pin, network, "Run the session once with a network.")
    if on_install:
        on_install(f"Installing {pin} on {host.name}...")
    inbox = f"{entry}/arriving-{os.urandom(8).hex()}"
    with tempfile.TemporaryDirectory(prefix="mj-runtime-") as folder:
        runtimes.fetch(project, pin, platform, folder)
        with host.hold(cache.inbox, inbox), runtimes.explaining(pin):
            for number, file in enumerate(Path(folder).iterdir()):
                _send(host, file, f"{inbox}/{number}")
            failure = patiently(host, cache.install_from, inbox, entry, str(pin), steps)
            if failure in steps["archives"]:
                raise cache.Mismatch(failure)
            if failure:  # A host's own words are never passed on.
                raise cache.Unusable(f"its files give no program on `{host.name}`")
    return entry


def _send(host: Host, file: Path, path: str) -> None:
    with file.open("rb") as source:
        while piece := source.read(_PIECE_BYTES):
            host.call(cache.receive, path, piece)
