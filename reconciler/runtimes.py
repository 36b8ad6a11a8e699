"""Installs what a profile pins, and puts it on a process's PATH."""

import fcntl
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from mj.reconciler.host import runtimes as cache
from mj.reconciler.host import safe
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.base import Harness
from mj.renderers.harnesses.packages import SOURCES
from mj.renderers.runtimes import Pin, digest, pin_variables, pins_of, recipe
from mj.schema.diagnostics import Fault, Place, Rule, fault
from mj.schema.facts import Network
from mj.schema.runtimes import Role
from mj.schema.values import Table
lazy from mj.providers import npm
lazy from mj.providers.download import download
lazy from mj.providers.http import Unreachable
lazy from mj.providers.npm import NpmError

# Shell scripts take the descriptors below this for their own redirections.
_LEASE_DESCRIPTOR = 10
_GET_NODE = (
    "Install Node.js 26 or newer, with npm, and put it on PATH. "
    "A version manager such as fnm or nvm does that without root."
)
_NPM_REMEDIES = {
    "ETARGET": "The registry has no such version. Choose another, and run `mj lock`.",
    "E404": "The registry has no such package. Check `npm config get registry`.",
    **dict.fromkeys(("E401", "E403", "ENEEDAUTH"), "The registry refused. Check `npm whoami`."),
}
NOT_THE_PINNED = "Nothing of it was installed. Find out why the file or its hash has changed."


@contextmanager
def pinned(
    project: Project,
    profile: str,
    variables: Mapping[str, str],
    network: Network = Network.AS_NEEDED,
) -> Iterator[dict[str, str]]:
    """`variables` with the profile's pinned programs, if it has any, first on PATH.

    They are installed if need be, and leased for the block. Set the home's variables first.
    """
    changed, leases = lease(project, profile, variables, network)
    try:
        yield changed
    finally:
        for descriptor in leases:
            os.close(descriptor)


def lease(
    project: Project,
    profile: str,
    variables: Mapping[str, str],
    network: Network,
    on_install: Callable[[str], None] | None = None,
) -> tuple[dict[str, str], list[int]]:
    """As `pinned`, with the leases as descriptors that a child can inherit."""
    if profile not in project.config.profiles or not (pins := pins_of(project.config, profile)):
        return dict(variables), []
    if os.pathsep in str(project.data):
        cause = f"PATH cannot name a folder in {project.data}, because of the `{os.pathsep}`"
        raise fault(Rule.NO_RUNTIME, cause, "Set MJ_DATA_DIR to a path without one.")
    harness = harness_for(project.config.profiles[profile].kind)
    if "harness" in pins and (database := SOURCES[harness.kind].database):
        _check_database(project, pins["harness"], variables, *database)
    folders, leases = [], []
    try:
        for pin in pins.values():
            with installed(project, pin, network, on_install) as (program, held):
                leases.append(fcntl.fcntl(held, fcntl.F_DUPFD, _LEASE_DESCRIPTOR))
            folders.append(os.path.dirname(program))
    except BaseException:
        for descriptor in leases:
            os.close(descriptor)
        raise
    return with_pins(variables, harness, pins, folders, find_program), leases


def with_pins(
    variables: Mapping[str, str],
    harness: Harness,
    pins: Mapping[Role, Pin],
    folders: Sequence[str],
    find: Callable[[str, str], str | None],
) -> dict[str, str]:
    """`folders` hold the pinned programs, on the machine where `find` searches a PATH."""
    source, changed = SOURCES[harness.kind], {**variables, **pin_variables(pins)}
    if "harness" in pins:
        changed = {k: v for k, v in changed.items() if k not in source.removed}
        changed |= source.variables
    changed["PATH"] = os.pathsep.join([*folders, variables.get("PATH") or os.defpath])
    if source.harness_variable and harness.command:
        # A pinned bridge is installed without a harness of its own.
        changed[source.harness_variable] = find(harness.command, changed["PATH"]) or harness.command
    return changed


def _check_database(
    project: Project, pin: Pin, variables: Mapping[str, str], variable: str, below: str
) -> None:
    """Another version migrates the database that it opens, and the user's own then cannot."""
    folder = variables.get(variable)
    path = Path(os.path.realpath(f"{folder}/{below}"))
    is_new = folder != project.environ.get(variable) and not path.exists()
    if not folder or not (is_new or path.is_relative_to(os.path.realpath(project.data))):
        cause = f"the pinned {pin} would open a database of logins that is not mj's"
        remedy = f"Remove any link on the way to ${variable}/{below}, or do not pin this profile."
        raise fault(Rule.CANNOT_LAUNCH, cause, remedy)


def cache_folder(project: Project) -> Path:
    return project.user_folder / "runtimes"


def entry_of(project: Project, pin: Pin) -> str:
    return str(cache_folder(project) / digest(recipe(pin, cache.platform())))


def installed_program(project: Project, pin: Pin) -> str | None:
    return cache.program(entry_of(project, pin))


@contextmanager
def installed(
    project: Project,
    pin: Pin,
    network: Network,
    on_install: Callable[[str], None] | None = None,
    *,
    again: bool = False,
) -> Iterator[tuple[str, int]]:
    """The program, and the lease on it."""
    entry = entry_of(project, pin)
    project.prepare_data()
    try:
        with safe.closing(cache.take_lease(entry)) as held:
            if again or not (program := cache.program(entry)):
                remedy = f"Run `mj harness install {pin.profile}` with a network."
                check_online(pin, network, remedy)
                if on_install:
                    on_install(f"Installing {pin}...")
                program = _install(project, pin, entry, again=again)
            _note_config(entry, project.config.path)
            yield program, held
    finally:
        if not cache.manifest(entry):
            with suppress(OSError):
                cache.remove(entry)


def check_online(pin: Pin, network: Network, remedy: str) -> None:
    if network is Network.OFFLINE:
        cause = f"the pinned {pin} is not installed, and mj is offline"
        raise fault(Rule.NO_RUNTIME, cause, remedy, pin.place())


def _note_config(entry: str, config: Path) -> None:
    """So that `mj gc` in another project can ask whether this config still pins the entry."""
    safe.make_private_folders(f"{entry}/configs")
    with suppress(FileExistsError):
        os.symlink(config, f"{entry}/configs/{digest(str(config))}")


def _install(project: Project, pin: Pin, entry: str, *, again: bool) -> str:
    platform = cache.platform()
    with explaining(pin):
        get = partial(fetch, project, pin, platform)
        return cache.install(entry, str(pin), recipe(pin, platform), get, again=again)


def fetch(project: Project, pin: Pin, platform: Mapping[str, str], folder: str) -> None:
    if pin.package:
        _fetch_packages(project, pin, recipe(pin, platform), folder)
    else:
        _fetch_download(pin, platform, folder)


@contextmanager
def explaining(pin: Pin) -> Iterator[None]:
    """Turns the failure of an install into a Fault."""
    try:
        yield
    except cache.Mismatch as mismatch:
        cause = f"the download of {pin} does not have the `sha256` that the config gives"
        if archive := pin.tree.get(mismatch.args[0]):
            cause = f"{archive.package} does not have the hash that mj.lock gives"
        raise fault(Rule.TAMPERED, cause, NOT_THE_PINNED, pin.place()) from None
    except cache.Unusable as reason:
        cause = f"{pin} cannot be installed: {reason}"
        remedy = "Pin another version." if pin.package else "Check `url` and `program`."
        raise fault(Rule.NO_RUNTIME, cause, remedy, pin.place()) from None


def _fetch_packages(project: Project, pin: Pin, steps: Table, folder: str) -> None:
    specs = sorted({pin.tree[place].package for place in steps["archives"]})
    with using_npm(project, f"fetch {pin}", pin.place) as program:
        npm.fetch(program, specs, folder, project.environ)


def _fetch_download(pin: Pin, platform: Mapping[str, str], folder: str) -> None:
    try:
        download(pin.downloads["{os}-{cpu}".format_map(platform)].url, f"{folder}/download")
    except Unreachable as error:
        cause = f"{pin} could not be downloaded: {error}"
        raise fault(Rule.NO_RUNTIME, cause, "Check `url` and your network.", pin.place()) from None


@contextmanager
def using_npm(project: Project, job: str, place: Callable[[], Place | None]) -> Iterator[str]:
    """Gives the path of npm, and explains its failure."""
    search_path = project.environ.get("PATH", "")
    node, npm = find_program("node", search_path), find_program("npm", search_path)
    if not (node and npm):
        cause = f"mj needs Node.js to {job}, and `{'npm' if node else 'node'}` is not on PATH"
        raise fault(Rule.NO_RUNTIME, cause, _GET_NODE, place())
    try:
        yield npm
    except NpmError as error:
        if error.code == "EINTEGRITY":
            cause = f"asked to {job}, the registry sent a file that does not have its hash"
            raise fault(Rule.TAMPERED, cause, NOT_THE_PINNED, place()) from None
        remedy = _NPM_REMEDIES.get(error.code, "Check your network, and `npm ping`.")
        raise fault(Rule.NO_RUNTIME, f"npm could not {job} ({error})", remedy, place()) from None


def _entry_around(program: str) -> str:
    return program.rpartition("/installed/bin/")[0]


def is_pinned_program(program: str) -> bool:
    return bool((entry := _entry_around(program)) and cache.manifest(entry))


def check_node(program: str, search_path: str) -> None:
    """Raises Fault if this pinned program is a script, and its Node is missing or too old."""
    with open(program, "rb") as file:
        if not re.match(rb"#!.*\bnode\b", file.read(80)):
            return
    noted = cache.manifest(_entry_around(program))
    if not (node := find_program("node", search_path)):
        raise _no_node(f"{noted['name']} needs Node.js, and `node` is not on PATH")
    if least := re.fullmatch(r">=\s*v?([\d.]+)", str(noted.get("node"))):
        with suppress(OSError, subprocess.SubprocessError):
            printed = subprocess.run([node, "--version"], capture_output=True, timeout=10).stdout
            present = _numbers(printed.decode(errors="replace"))
            if present and present < _numbers(least[1]):
                version = ".".join(map(str, present))
                raise _no_node(f"{noted['name']} needs Node.js {least[1]}, and {node} is {version}")


def _no_node(cause: str) -> Fault:
    return fault(Rule.NO_RUNTIME, cause, _GET_NODE)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)[:3]]
