"""Holds a session to its policy, as its files are or are about to be."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mj.reconciler import caches
from mj.reconciler.host import fingerprints
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.renderers import policy
from mj.renderers.harnesses import harness_for
from mj.renderers.runtimes import pins_of
from mj.schema import documents
from mj.schema.desired import Desired
from mj.schema.diagnostics import Diagnostic, Fault
from mj.schema.documents import Source
from mj.schema.values import Table
lazy from mj.providers.versions import version_in, version_of


def in_home(
    desired: Desired, home: str, live: Mapping[str, bytes], changed: Mapping[str, Table | None]
) -> list[Diagnostic]:
    """What a session has added or chosen counts. `changed` is what a plan will write."""
    if not desired.policies:
        return []
    sources = list(_sources(desired, home, live, changed))
    settings = policy.merged([source.value for source in sources])
    found = policy.breaches(
        desired.policies, harness_for(desired.kind), settings, desired.variables, sources
    )
    return [replace(one, profile=desired.profile) for one in found]


def at_launch(
    desired: Desired,
    home: str,
    live: Mapping[str, bytes],
    variables: Mapping[str, str],
    arguments: Sequence[str],
) -> None:
    """With the caller's variables and the harness's own options too. Raises Fault."""
    harness, sources = harness_for(desired.kind), list(_sources(desired, home, live, {}))
    in_files = policy.merged([source.value for source in sources])
    settings = policy.with_arguments(harness.choices, in_files, arguments)
    places = sources if settings == in_files else []
    if found := list(policy.breaches(desired.policies, harness, settings, variables, places)):
        raise Fault(*found)


def _sources(
    desired: Desired, home: str, live: Mapping[str, bytes], changed: Mapping[str, Table | None]
) -> Iterator[Source]:
    # A harness's own state comes first, so that its settings win.
    for name, document in sorted(
        desired.documents.items(), key=lambda d: not d[1].rules.policies.get(())
    ):
        source = Source(Path(home, name), document.syntax, "", {})
        with suppress(Fault):
            source = documents.parse(live.get(name, b""), document.syntax, source.path)
        yield replace(source, value=changed[name] or {}) if name in changed else source


def has_least_version(desired: Desired) -> bool:
    return any(desired.kind in bound.policy.min_versions for bound in desired.policies)


def reported_version(desired: Desired, printed: str) -> None:
    """Judges what `--version` printed on another machine, or in a container. Raises Fault."""
    harness = harness_for(desired.kind)
    if found := list(policy.too_old(desired.policies, harness, version_in(printed))):
        raise Fault(*found)


def installed_version(project: Project, desired: Desired) -> list[Diagnostic]:
    """On this machine. A harness that is not installed breaks no rule: it cannot be started."""
    harness = harness_for(desired.kind)
    if not has_least_version(desired):
        return []
    with suppress(Fault):  # A faulty pin stops the launch by itself.
        if "harness" in (pins := pins_of(project.config, desired.profile)):
            return list(policy.too_old(desired.policies, harness, pins["harness"].version))
    search_path = desired.variables.get("PATH") or project.environ.get("PATH", "")
    if not (program := find_program(harness.command or harness.acp_command[0], search_path)):
        return []
    name = f"version-{fingerprints.digest(b'', program)[:12]}.json"
    known, stamp = caches.read(project, name), list(fingerprints.stamp(os.stat(program)))
    if known.get("stamp") != stamp:
        known = {"stamp": stamp, "version": version_of(program, search_path)}
        if known["version"]:
            caches.write(project, name, known)
    return list(policy.too_old(desired.policies, harness, known["version"]))
