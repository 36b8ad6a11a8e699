"""Secrets and logins that are, or could come to be, in git."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mj.providers import git
from mj.renderers.draft import Draft
from mj.renderers.harnesses import harness_for
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, not_checked
from mj.schema.documents import Source, read_bytes
from mj.schema.locations import LOCAL_FILE, SECRETS_FILE
from mj.schema.secrets import FromSecret
from mj.schema.values import dotted, strings_in, table_at
from mj.workflows.doctor.report import Report
from mj.workflows.hermetic import Checkout, named_folders

# Stricter than the shapes that output masks, because a match here fails a build.
_TOKEN = re.compile(
    rb"(?:sk-(?=[\w-]{0,200}\d)[\w-]{20,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    rb"|xox[abprs]-[\w-]{20,}|xai-\w{30,}|hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}"
    rb"|eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,}|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s+\w)"
)
_SAMPLE = re.compile(rb"(?i)example|xxxxxx|your[_-]|placeholder")
_SETTING_NAME = re.compile(r"(?i)(api[_-]?key|[_-]key|token|secret|password|authorization)$")
_VARIABLE_NAME = re.compile(r"(?i)api_key|token|secret|password|credential|_key$")
_NO_SECRET = re.compile(
    r"^(\s*|\d+|true|false|https?://[^@?]*)$|^(~|\.{0,2}/)|\$[{A-Za-z_]|\{(env|file):"
)


def check(report: Report, config: Config, checkout: Checkout) -> None:
    drafts = {("profiles", draft.name): draft for draft in report.drafts}
    tokens: list[Diagnostic] = []
    if checkout.files is None:
        report.add("git", "Git", [not_checked("what git tracks, as git finds no repository here")])
    else:
        private = _private_files(config, checkout)
        tokens = list(_tokens(_files_in_reach(config, checkout, report.drafts), checkout, private))
        found = [*_exposed(checkout, private), *tokens]
        report.add("git", "Git", found, "no secret or login is tracked")

    lines = {(one.place.file, one.place.line) for one in tokens if one.place}
    for section in ("profiles", "targets"):
        for name in getattr(config.top, section):
            found = list(_plain_variables(config, section, name))
            if draft := drafts.get((section, name)):
                found += _plain_settings(draft, checkout)
            new = [
                one for one in found if one.place and (one.place.file, one.place.line) not in lines
            ]
            report.add(f"{section}.{name}.secrets", f"Secrets of {name}", new)


def _private_files(config: Config, checkout: Checkout) -> dict[str, bool]:
    """The paths that must stay out of git, and whether this config will come to have each."""
    values = (value for p in config.profiles.values() for value in p.environment.values())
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
            for file in (*logins, *harness.key_files) if written else ():
                path = config.expand(written or "") / file
                wanted[path] = wanted.get(path, False) or (is_home and file in logins)
    return {relative: due for path, due in wanted.items() if (relative := checkout.relative(path))}


def _exposed(checkout: Checkout, private: dict[str, bool]) -> Iterator[Diagnostic]:
    assert checkout.files is not None
    coming = [path for path, due in private.items() if due and path not in checkout.files]
    ignored = git.ignored(checkout.root, checkout.environ, coming) if coming else set()
    for path in private:
        place, rule = Place(checkout.root / path), Rule.TRACKED_PRIVATE_FILE
        if checkout.files.get(path):
            remedy = "Take it out with `git rm --cached`, ignore it, and revoke any secret in it."
            yield Diagnostic(rule, f"git tracks {path}", remedy, place)
        elif path in checkout.files or (path in coming and path not in ignored):
            rule = rule if path in checkout.files else Rule.NOT_IGNORED
            remedy = "Add it to .gitignore, or run `mj doctor --fix`."
            yield Diagnostic(rule, f"git does not ignore {path}", remedy, place)


def _files_in_reach(config: Config, checkout: Checkout, drafts: list[Draft]) -> list[str]:
    """git's files that lie beside the config, in its folders, or where their links lead."""
    roots = {os.path.realpath(folder) for folder in (config.folder, *named_folders(config))}
    roots.update(*(draft.walker.visited for draft in drafts))

    def is_reached(path: str) -> bool:
        while path and path not in roots:
            path = path.rpartition("/")[0]
        return bool(path)

    return sorted(path for path in checkout.files or () if is_reached(f"{checkout.root}/{path}"))


def _tokens(paths: list[str], checkout: Checkout, private: dict[str, bool]) -> Iterator[Diagnostic]:
    for path in paths:
        file, content, line, counted = os.path.join(checkout.root, path), b"", 1, 0
        # git holds only the name that a link leads to.
        if path not in private and os.path.realpath(file) == file:
            with suppress(Fault):
                content = read_bytes(Path(file)) or b""
        for match in _TOKEN.finditer(content) if b"\0" not in content else ():
            start = match.start()
            if not content[max(start - 1, 0) : start].isalnum() and not _SAMPLE.search(match[0]):
                line, counted = line + content.count(b"\n", counted, start), start
                before = content[content.rfind(b"\n", 0, start) + 1 : start]
                place = Place(Path(file), line, len(before.decode("utf-8-sig", "replace")) + 1)
                remedy = "Revoke it. Keep the new one in secrets.toml, and use `from_secret`."
                yield Diagnostic(Rule.TRACKED_SECRET, f"{path} holds a key or token", remedy, place)


def _plain_variables(config: Config, section: str, name: str) -> Iterator[Diagnostic]:
    for variable, value in table_at(getattr(config.top, section), name, "environment").items():
        if (
            isinstance(value, str)
            and _VARIABLE_NAME.search(variable)
            and not _NO_SECRET.search(value)
        ):
            remedy = f'Move the value to secrets.toml, and write {{ from_secret = "{variable}" }}.'
            place = config.place(section, name, "environment", variable)
            yield Diagnostic(
                Rule.PLAIN_SECRET, f"{variable} is written in plain text", remedy, place
            )


def _plain_settings(draft: Draft, checkout: Checkout) -> Iterator[Diagnostic]:
    def is_shared(source: Source) -> bool:
        relative = checkout.relative(source.path)
        return relative is not None and (checkout.files is None or relative in checkout.files)

    for source in filter(
        is_shared, (source for layers in draft.origins.values() for source in layers)
    ):
        for key, value in strings_in(source.value):
            names_variable = key[-1] == "env_key" or "env_http_headers" in key
            if (
                _SETTING_NAME.search(str(key[-1]))
                and not names_variable
                and not _NO_SECRET.search(value)
            ):
                cause = f"`{dotted(key)}` is written in plain text"
                remedy = "Have the harness read a variable, and set that with `from_secret`."
                yield Diagnostic(Rule.PLAIN_SECRET, cause, remedy, source.place(*key))
