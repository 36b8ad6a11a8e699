"""What a profile pins, from the config and mj.lock alone, and what that means on a platform."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.base import Harness
from mj.renderers.harnesses.packages import SOURCES, Package
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault
from mj.schema.runtimes import EXACT_VERSION, SECTION, Archive, Choices, Download, Role, Tree
from mj.schema.validation import validate
from mj.schema.values import Table, lookup

PINNED_VARIABLE = "MJ_PINNED_COMMAND"
VERSION_KEYS: dict[Role, str] = {"harness": "version", "bridge": "bridge_version"}


@dataclass(frozen=True)
class Pin:
    """One program: an npm package with its tree, or else a download for each platform."""

    profile: str
    command: str
    version: str | None
    place: Callable[[], Place | None]
    package: Package | None = None
    tree: Mapping[str, Archive] = field(default_factory=dict)
    downloads: Mapping[str, Download] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.command} {self.version}" if self.version else self.command


def wishes(config: Config, name: str, *, pinned_anyway: bool) -> dict[Role, str | None]:
    """Each npm package that the profile is to pin, with the version that it asks for, if any."""
    profile = config.profiles[name]
    packages, title = SOURCES[profile.kind].packages, harness_for(profile.kind).title
    place = partial(config.place, "profiles", name)
    found: dict[Role, str | None] = {}
    if profile.download:
        if profile.version and not EXACT_VERSION.fullmatch(profile.version):
            cause = "with `download`, `version` says which version the files hold"
            raise fault(Rule.INVALID_VALUE, cause, "Make it exact, or remove it.", place("version"))
    elif profile.version or pinned_anyway:
        if "harness" not in packages:
            remedy = "Give the profile a `download` table with a `url` and a `sha256`."
            raise fault(Rule.NO_RUNTIME, f"{title} is not on npm", remedy, place("version"))
        found["harness"] = profile.version
    if profile.bridge_version and "bridge" not in packages:
        cause = f"{title} speaks ACP itself, so it has no bridge"
        raise fault(Rule.INVALID_VALUE, cause, "Remove `bridge_version`.", place("bridge_version"))
    if "bridge" in packages and (found or profile.bridge_version):
        found["bridge"] = profile.bridge_version
    return found


def choices_in_lock(config: Config, name: str) -> Choices:
    written = lookup(config.lock.value, SECTION, name, default={})
    return validate(Choices, written, (SECTION, name), [config.lock])


def tree_in_lock(config: Config, spec: str) -> dict[str, Archive]:
    written = lookup(config.lock.value, SECTION, spec, default={"node_modules": {}})
    return validate(Tree, written, (SECTION, spec), [config.lock]).node_modules


def is_pinned_by_lock_alone(config: Config, name: str) -> bool:
    """Whether `mj lock` or `mj harness install` pinned it by name, with no `version`."""
    package = SOURCES[config.profiles[name].kind].packages.get("harness")
    written = lookup(config.lock.value, SECTION, name, "harness")
    return bool(package and lookup(written, "package") == package.name and "wanted" not in written)


def pins_of(config: Config, name: str) -> dict[Role, Pin]:
    """Empty if it runs what is on PATH. Raises Fault if a pin is missing, stale or damaged."""
    profile, found = config.profiles[name], dict[Role, Pin]()
    place = partial(config.place, "profiles", name)
    if profile.download:
        harness = harness_for(profile.kind)
        command, downloads = harness.command or harness.acp_command[0], profile.download.items()
        found["harness"] = Pin(
            *(name, command, profile.version, partial(place, "download")),
            downloads={str(platform): download for platform, download in downloads},
        )
    wished = wishes(config, name, pinned_anyway=is_pinned_by_lock_alone(config, name))
    for role, wanted in wished.items():
        package = SOURCES[profile.kind].packages[role]
        choice = getattr(choices_in_lock(config, name), role)
        tree = tree_in_lock(config, choice.spec) if choice else {}
        if not (root := tree.get(package.name)) or root.package != choice.spec:
            cause = f"mj.lock has no pin of {package.name} for `{name}`"
        elif choice.wanted != wanted or not is_allowed(choice.version, wanted):
            cause = f"mj.lock pins {choice.spec} for another `{VERSION_KEYS[role]}` of `{name}`"
        else:
            where = partial(config.lock.place, SECTION, choice.spec)
            found[role] = Pin(name, package.command, choice.version, where, package, tree)
            continue
        raise fault(Rule.NO_RUNTIME, cause, "Run `mj lock`.", place(VERSION_KEYS[role]))
    return found


def is_allowed(version: str, wanted: str | None) -> bool:
    """Only npm can judge a range."""
    return not wanted or not EXACT_VERSION.fullmatch(wanted) or version == wanted


def check_pins(config: Config, name: str) -> list[Diagnostic]:
    try:
        pins_of(config, name)
    except Fault as failure:
        return failure.diagnostics
    return []


def pinned_version(config: Config, name: str) -> str | None:
    """The exact version of the profile's harness, if it is known. Raises as `pins_of` does."""
    pin = pins_of(config, name).get("harness")
    return pin.version if pin else None


def pin_variables(pins: Mapping[Role, Pin]) -> dict[str, str]:
    """Changes with any hash of a pin and is the same on every platform, so a plan can show it."""
    if not pins:
        return {}
    held = [
        {key: one.model_dump(exclude={"url"}) for key, one in {**pin.tree, **pin.downloads}.items()}
        for pin in pins.values()
    ]
    return {PINNED_VARIABLE: f"{', '.join(map(str, pins.values()))} ({digest(held)[:16]})"}


def declared_pins(config: Config, name: str) -> dict[str, str]:
    """For a plan. A faulty pin blocks the profile, as an unset secret does: it could not start."""
    return pin_variables(pins_of(config, name))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def recipe(pin: Pin, platform: Mapping[str, str]) -> Table:
    """What `host.runtimes.install` makes of the pin there. Its digest names the cache entry."""
    target = f"{platform['os']}-{platform['cpu']}"
    if not pin.package:
        if not (download := pin.downloads.get(target)):
            cause = f"`download` has no file for {target}"
            remedy = f"Add [profiles.{pin.profile}.download.{target}]."
            raise fault(Rule.NO_RUNTIME, cause, remedy, pin.place())
        integrity = "sha256-" + b64encode(bytes.fromhex(download.sha256)).decode()
        return {"command": pin.command, "archives": {".": integrity}, "program": download.program}

    name, native = pin.package.name, None
    fitting = {
        folder: archive.integrity
        for folder, archive in pin.tree.items()
        if all(_admits(getattr(archive, key), platform[key]) for key in ("os", "cpu", "libc"))
    }
    if pin.package.native and any(folder.startswith(f"{name}-") for folder in pin.tree):
        builds = [f"{name}-{target}{suffix}" for suffix in _suffixes(platform)]
        if not (build := next((folder for folder in builds if folder in fitting), None)):
            cause = f"mj.lock has no build of {pin} for {target}"
            remedy = f"Run `mj lock --update {pin.profile}` with a registry that has one."
            raise fault(Rule.NO_RUNTIME, cause, remedy, pin.place())
        fitting = {f: h for f, h in fitting.items() if f == build or not f.startswith(f"{name}-")}
        native = f"{build}/{pin.package.native}"
    return {"command": pin.command, "archives": fitting, "package": name, "program": native}


def _admits(listed: list[str], value: str) -> bool:
    """As npm reads a package's `os`, `cpu` and `libc`."""
    named = [entry for entry in listed if entry != "any" and not entry.startswith("!")]
    return f"!{value}" not in listed and (not named or value in named)


def _suffixes(platform: Mapping[str, str]) -> list[str]:
    """Of the builds that may run there, the best first."""
    levels = ("", "-baseline") if platform["avx2"] else ("-baseline", "")
    libraries = ("-musl", "") if platform["libc"] == "musl" else ("",)
    return [level + library for library in libraries for level in levels]


def is_offered(harness: Harness, command: str) -> bool:
    return any(p.tested and p.command == command for p in SOURCES[harness.kind].packages.values())


def how_to_install(harness: Harness, command: str, name: str) -> str:
    own = f"Install {harness.title}, or set PATH in the profile's `environment`."
    if not is_offered(harness, command):
        return own
    tested = " and ".join(
        f"{p.command} {p.tested}" for p in SOURCES[harness.kind].packages.values()
    )
    return f"{own} Or run `mj harness install {name}` for {tested}, which mj was tested with."
