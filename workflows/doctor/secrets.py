"""Secrets and logins that are, or could come to be, in git."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from mj.providers import git
from mj.reconciler.host import safe
from mj.renderers.draft import Draft
from mj.renderers.harnesses import every_harness, harness_for
from mj.schema.config import Config
from mj.schema.declarations import Include, Server
from mj.schema.diagnostics import Diagnostic, Place, Rule, line_and_column, not_checked
from mj.schema.locations import LOCAL_FILE, SECRETS_FILE
from mj.schema.masking import is_credential_name
from mj.schema.secrets import FromSecret
from mj.schema.values import Table, dotted, table_at
from mj.workflows.doctor import plain_text
from mj.workflows.doctor.report import Report
from mj.workflows.hermetic import Checkout

_USE_VARIABLE = "Have the harness read a variable, and set that with `from_secret`."
_SCRIPTS = ("", ".sh", ".bash", ".py", ".js", ".ts")
_MOST_IN_A_FILE = 20
_HOLDS_LOGIN = re.compile(rb'"(refresh_?[tT]oken|OPENAI_API_KEY)"\s*:\s*"[^"]')


def check(report: Report, config: Config, checkout: Checkout) -> None:
    scanned: list[Diagnostic] = []
    if checkout.files is not None:
        private = dict.fromkeys(_stray_logins(checkout), False) | _private_files(config, checkout)
        reached = [
            path for path in _files_in_reach(config, checkout, report.drafts) if path not in private
        ]
        scanned = [found for path in reached for found in _scan(checkout, path)]
    lines = {(one.place.file, one.place.line) for one in scanned if one.place}

    def add(section: str, name: str, found: Iterable[Diagnostic]) -> None:
        new = [one for one in found if one.place and (one.place.file, one.place.line) not in lines]
        report.add(f"{section}.{name}.secrets", f"Secrets of {name}", new)

    drafts = {("profiles", draft.name): draft for draft in report.drafts}
    for section in ("profiles", "targets"):
        for name, table in getattr(config.top, section).items():
            variables = table_at(table, "environment")
            found = list(_plain_variables(config, variables, section, name, "environment"))
            if draft := drafts.get((section, name)):
                found += _plain_settings(draft, checkout)
            add(section, name, found)
    for name, (index, _) in config.acp_servers.items():
        add("acp", name, _plain_in_server(config, index))

    if checkout.files is not None:
        found = [*_exposed(checkout, private), *scanned]
        report.add("git", "Git", found, "it holds no login, and no secret in the config's folders")
    elif not checkout.failure:
        report.add("git", "Git", [not_checked("what git tracks, as git finds no repository here")])


def check_unloaded(report: Report, folder: Path, checkout: Checkout) -> None:
    """What can be said of a config that does not load."""
    paths = filter(None, (checkout.relative(folder / name) for name in (SECRETS_FILE, LOCAL_FILE)))
    if checkout.files is not None:
        report.add("git", "Git", _exposed(checkout, dict.fromkeys(paths, False)))


def _private_files(config: Config, checkout: Checkout) -> dict[str, bool]:
    """The paths that must stay out of git, and whether this config will come to have each."""
    values = [value for p in config.profiles.values() for value in p.environment.values()]
    values += [v for _, server in config.acp_servers.values() for v in server.env.values()]
    if table_at(config.layers[0].value, "profiles"):  # A team's secrets are kept by each person.
        values += [v for _, one in config.bundle.of_type(Server) for v in one.values().values()]
        values += [v for _, one in config.bundle.of_type(Include) for v in one.secrets.values()]
    wanted = {
        config.folder / SECRETS_FILE: any(isinstance(value, FromSecret) for value in values),
        config.folder / LOCAL_FILE: False,
    }
    for name, profile in config.profiles.items():
        harness = harness_for(profile.kind)
        wanted |= {
            config.folder / path.format(profile=name): False for path in harness.keys_beside_config
        }
        logins = harness.login_files
        if database := harness.login_database:
            logins += (database, f"{database}-wal")
        for written, is_home in ((profile.files, False), (profile.home, True)):
            used = (*harness.conversations, *harness.conversation_indexes) if is_home else ()
            for file in (*logins, *harness.key_files, *used) if written else ():
                path = config.expand(written or "") / file
                if file != ".env" or _holds_keys(checkout, path):
                    wanted[path] = wanted.get(path, False) or (is_home and file in logins)
    return {inner: due for path, due in wanted.items() if (inner := checkout.relative(path))}


def _stray_logins(checkout: Checkout) -> Iterator[str]:
    """Anywhere in the repository, which may be a whole home directory."""
    names = {os.path.basename(file) for harness in every_harness() for file in harness.login_files}
    for path, tracked in (checkout.files or {}).items():
        suspect = tracked and os.path.basename(path) in names
        if suspect and _HOLDS_LOGIN.search(_content(checkout, path)):
            yield path


def _holds_keys(checkout: Checkout, dotenv: Path) -> bool:
    path = checkout.relative(dotenv) or ""
    listed = path in (checkout.files or ())
    names = re.findall(rb"\b(\w++)\s*+=", _content(checkout, path)) if listed else []
    return any(is_credential_name(name.decode()) for name in names)


def _content(checkout: Checkout, path: str) -> bytes:
    """Empty for a link, of which git holds only the name that it leads to."""
    with suppress(OSError):
        return safe.read(str(checkout.root), path) or b""
    return b""


def _exposed(checkout: Checkout, private: dict[str, bool]) -> Iterator[Diagnostic]:
    assert checkout.files is not None
    coming = [path for path, due in private.items() if due and path not in checkout.files]
    ignored = git.ignored(checkout.root, checkout.environ, coming) if coming else set()
    for path in private:
        place, rule = Place(checkout.root / path), Rule.TRACKED_PRIVATE_FILE
        # A folder of conversations counts by the files in it. Claude's memory may be shared.
        inside = (
            [name for name in checkout.files if name.startswith(f"{path}/")]
            if place.file.is_dir()
            else []
        )
        listed = [
            checkout.files[name]
            for name in (path, *inside)
            if name in checkout.files and not name.endswith(".md")
        ]
        if any(listed):
            remedy = "Take it out with `git rm --cached`, ignore it, and revoke any secret in it."
            yield Diagnostic(rule, f"git tracks {path}", remedy, place)
        elif listed or (path in coming and path not in ignored):
            rule = rule if listed else Rule.NOT_IGNORED
            remedy = "Add it to .gitignore, or run `mj doctor --fix`."
            yield Diagnostic(rule, f"git does not ignore {path}", remedy, place)


def _files_in_reach(config: Config, checkout: Checkout, drafts: list[Draft]) -> list[str]:
    """git's files that lie beside the config, in its folders, or where their links lead."""
    roots = {
        os.path.realpath(folder) for folder in (config.folder, *config.named_paths(homes=True))
    }
    roots.update(*(draft.walker.visited for draft in drafts))

    def is_reached(path: str) -> bool:
        while path and path not in roots:
            path = path.rpartition("/")[0]
        return bool(path)

    return sorted(path for path in checkout.files or () if is_reached(f"{checkout.root}/{path}"))


def _scan(checkout: Checkout, path: str) -> Iterator[Diagnostic]:
    content, file = _content(checkout, path), checkout.root / path
    text = "" if b"\0" in content else content.decode("utf-8-sig", "replace")
    if text and len(content) > safe.MAX_READ:
        yield not_checked(f"{path} past its first 16 MiB", Place(file))
    remedy = "Revoke it. Keep the new one in secrets.toml, and use `from_secret`."
    if not (checkout.files or {}).get(path):
        remedy = "git would add this file. Ignore it, or move the secret to secrets.toml."
    tokens = list(islice(plain_text.tokens_in(text), _MOST_IN_A_FILE))
    for start in tokens:
        place = Place(file, *line_and_column(text[:start]))
        yield Diagnostic(Rule.TRACKED_SECRET, f"{path} holds a key or token", remedy, place)
    # Settings are judged by their keys, and prose is full of made-up commands.
    is_dotenv = plain_text.is_dotenv(path)
    if not tokens and (is_dotenv or file.suffix in _SCRIPTS):
        find = plain_text.in_dotenv if is_dotenv else plain_text.embedded_in
        for start in islice(find(text), _MOST_IN_A_FILE):
            place = Place(file, *line_and_column(text[:start]))
            yield Diagnostic(
                Rule.PLAIN_SECRET, f"{path} seems to hold a secret", _USE_VARIABLE, place
            )


def _plain_variables(config: Config, variables: Table, *at: str | int) -> Iterator[Diagnostic]:
    for variable, *_ in plain_text.in_settings(variables, variables=True):
        remedy = f'Move the value to secrets.toml, and write {{ from_secret = "{variable}" }}.'
        place = config.place(*at, variable)
        yield Diagnostic(Rule.PLAIN_SECRET, f"{variable} is written in plain text", remedy, place)


def _plain_in_server(config: Config, index: int) -> Iterator[Diagnostic]:
    at, written = ("acp", "servers", index), table_at(config.top.acp.servers[index])
    yield from _plain_variables(config, table_at(written, "env"), *at, "env")
    for key in plain_text.in_settings({"args": written.get("args", [])}):
        remedy = "Have the server read a variable, and set that in `env` with `from_secret`."
        cause = "an argument holds a secret in plain text"
        yield Diagnostic(Rule.PLAIN_SECRET, cause, remedy, config.place(*at, *key))


def _plain_settings(draft: Draft, checkout: Checkout) -> Iterator[Diagnostic]:
    for source in (source for layers in draft.origins.values() for source in layers):
        relative = checkout.relative(source.path)
        if relative is not None and (checkout.files is None or relative in checkout.files):
            for key in plain_text.in_settings(source.value):
                cause = f"`{dotted(key)}` is written in plain text"
                yield Diagnostic(Rule.PLAIN_SECRET, cause, _USE_VARIABLE, source.place(*key))
