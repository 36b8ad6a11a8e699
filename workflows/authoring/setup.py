"""`mj setup`: a first config, or more profiles for one, from what is on this machine."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from mj.providers import git
from mj.providers.password_managers import CommandRunner
from mj.reconciler.apply import Terms, apply
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.renderers.harnesses import every_harness
from mj.renderers.harnesses.base import Harness
from mj.schema import documents, loader, locations
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault
from mj.schema.secrets import FromSecret, Secrets
from mj.schema.values import Table, lookup
from mj.workflows.authoring import appending
from mj.workflows.conversations import transfer

_HEADER = """\
# mj's config. Keep it in git; .gitignore covers what stays on this machine, above all
# secrets.toml (NAME = "value") and config.local.toml (overrides).
#
# A profile is one agent on one account. Besides `kind` and `home`, it can have:
#   files = "homes/work"     a folder beside this file, laid over the home
#   [profiles.ID.settings]   keys for the agent's main settings file
#   [profiles.ID.environment]
#   SOME_API_KEY = { from_secret = "NAME" }
#
# `mj plan` shows what an edit would change, and `mj doctor` checks it.
"""


@dataclass
class Found:
    """A profile that this machine could have."""

    id: str
    harness: Harness
    home: Path | None
    why: str
    keys: Table = field(default_factory=dict)
    is_optional: bool = False

    @property
    def has_conversations(self) -> bool:
        folders = [self.home / name for name in self.harness.conversations] if self.home else []
        return not self.keys and any(
            folder.is_dir() and any(folder.iterdir()) for folder in folders
        )


def setup(path: Path, environ: Mapping[str, str]) -> list[Found]:
    """Returns the profiles that were added. An existing config is only appended to."""
    user_home = locations.user_home(environ)
    config = loader.load_despite_faults(locations.layers(path), user_home)
    secrets = Secrets(path.with_name(locations.SECRETS_FILE), environ, CommandRunner(environ))
    taken = {
        name.lower() for name in (*config.top.profiles, *config.top.sessions, *config.sessions)
    }
    added = []
    for found in (
        found for harness in every_harness() for found in _discover(harness, config, secrets)
    ):
        if not _is_declared(found, config):
            names = (found.id if n == 1 else f"{found.id}-{n}" for n in count(1))
            found.id = next(name for name in names if name.lower() not in taken)
            taken.add(found.id.lower())
            # A config in git serves other machines, which may not have this agent.
            found.is_optional = bool(config.top.profiles and git.work_tree(path.parent))
            added.append(found)
    if not added and not config.top.profiles:
        remedy = "Install one and run `mj setup` again, or write the config by hand."
        raise fault(Rule.NO_PROFILES, "no coding agent was found on this machine", remedy)

    present = documents.read_bytes(path) or b""
    text = ("" if present.strip() else _HEADER) + "".join(
        _table(found, user_home) for found in added
    )
    try:
        documents.parse(present + appending.continuation(present, text), "toml", path)
    except Fault:
        cause = "`profiles` is written as one inline table, which cannot be added to"
        remedy = "Write each profile as a [profiles.ID] table, and run `mj setup` again."
        raise fault(Rule.REFUSED, cause, remedy, config.place("profiles")) from None
    path.parent.mkdir(parents=True, exist_ok=True)
    tokens = [name.format(profile=f.id) for f in added for name in f.harness.keys_beside_config]
    appending.ignore(path.parent, [locations.SECRETS_FILE, locations.LOCAL_FILE, *tokens])
    if added:
        appending.append(path, text)
    return added


def clone(url: str, path: Path, environ: Mapping[str, str]) -> Path:
    """Start a second machine from the repository of the first. Returns the config in it."""
    folder = path.parent
    if folder.exists() and any(folder.iterdir()):
        remedy = "Move it away, or clone elsewhere with `-c FOLDER`."
        raise fault(Rule.REFUSED, f"{folder} is not empty", remedy, Place(folder))
    git.clone(url, folder, environ)
    if found := sorted(folder.rglob(path.name), key=lambda config: (len(config.parts), config)):
        return found[0]
    remedy = "Check the URL, or run `mj setup` to write one there."
    raise fault(Rule.NO_CONFIG, f"the clone in {folder} has no {path.name}", remedy)


def import_conversations(
    project: Project, names: list[str], terms: Terms
) -> tuple[dict[str, int], list[Diagnostic]]:
    """Stage these profiles and copy their conversations in. Returns the files copied for each."""
    plan, copied = apply(Survey(project, names), terms), {}
    for entry in (entry for entry in plan.sessions if entry.action != "blocked"):
        done = transfer(project, entry.id, inward=True)
        copied[entry.id] = done.copied
        plan.diagnostics += done.diagnostics
    return copied, plan.diagnostics


def _discover(harness: Harness, config: Config, secrets: Secrets) -> Iterator[Found]:
    environ, variable = secrets.environ, harness.key_variable
    home = config.expand(harness.conventional_home)
    if harness.uses_xdg:
        home = locations.xdg(environ, harness.home_variable, ".config") / harness.kind
    elif named := environ.get(harness.home_variable):
        home = Path(os.path.abspath(named))
    keys: Table = {}
    if variable and (secrets.command(stored := FromSecret(variable)) or secrets.resolve(stored)):
        keys = {"environment": {variable: {"from_secret": variable}}}

    command = harness.command or harness.kind
    if _is_folder(home):
        yield Found(harness.kind, harness, home, "found by its home", keys)
        for name, choice in harness.variants(home).items():
            why = f"with its profile file `{name}`"
            yield Found(f"{harness.kind}-{name}"[:60], harness, home, why, choice)
    elif variable and (keys or environ.get(variable, "").strip()):
        yield Found(harness.kind, harness, home, f"found by its key, {variable}", keys)
    elif find_program(command, environ.get("PATH", "")):
        why = "found on PATH, with no home yet"
        yield Found(harness.kind, harness, home if harness.home_is_optional else None, why)


def _is_folder(path: Path) -> bool:
    """`Path.is_dir` would take a home that is out of reach for none at all."""
    try:
        return stat.S_ISDIR(path.stat().st_mode)
    except FileNotFoundError, NotADirectoryError:
        return False


def _is_declared(found: Found, config: Config) -> bool:
    """By the tables as written, so that a profile with a fault is not added a second time."""

    def real(home: object) -> str | None:
        return os.path.realpath(config.expand(home)) if isinstance(home, str) else None

    return any(
        str(lookup(table, "kind")).replace("-", "") == found.harness.kind
        and (found.home is None or real(lookup(table, "home")) == os.path.realpath(found.home))
        and lookup(table, "codex_profile") == found.keys.get("codex_profile")
        for table in config.top.profiles.values()
    )


def _table(found: Found, user_home: Path) -> str:
    keys: Table = {"kind": found.harness.kind}
    if home := found.home:
        keys["home"] = (
            f"~/{home.relative_to(user_home)}" if home.is_relative_to(user_home) else str(home)
        )
        if re.search("[\ud800-\udfff]", keys["home"]):
            cause = f"{home} has a name that is not UTF-8, which the config cannot hold"
            raise fault(Rule.REFUSED, cause, "Rename the folder, or name it through a link.")
    keys |= {"optional": True} if found.is_optional else {}
    table = documents.dump({"profiles": {found.id: keys | found.keys}}, "toml").decode()
    return f"\n# {found.harness.title}, {found.why}.\n{table}"
