"""OpenCode."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mj.renderers.choices import Choice, ChoiceForm, found_at, host
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness, SignIn
from mj.renderers.logins import LoginFormat, claims, identity, number, opaque, text
from mj.renderers.server_forms import ServerForm
from mj.schema.desired import File, KeyRules, Policy
from mj.schema.diagnostics import Rule
from mj.schema.documents import place_in
from mj.schema.facts import Facts
from mj.schema.locations import xdg
from mj.schema.logins import Login, Slot
from mj.schema.values import Table, layer, lookup, map_strings, strings_in, table_at
lazy from mj.renderers.harnesses.opencode_lint import lint

_DATABASE = ".data/opencode/opencode.db"
_LEGACY_MIGRATION = "20260805200742_import_legacy_credentials"
_LEGACY_METHODS = {
    "openai": "chatgpt-browser",
    **dict.fromkeys(("github-copilot", "opencode", "xai"), "device"),
}
# In the order that OpenCode merges them.
_SETTINGS = ("opencode.json", "opencode.jsonc")
_RULES = KeyRules(
    policies={("model",): Policy.FOLLOW, ("small_model",): Policy.FOLLOW},
    sets=(("plugin",), ("plugins",), ("instructions",)),
    units=(("mcp", "*"), ("mcp", "servers", "*"), ("provider", "*"), ("providers", "*")),
    # The last matching pattern wins.
    ordered=(("permission",), ("agent", "*", "permission")),
)
_FILE_REFERENCE = re.compile(r"\{file:([^{}]+)\}")


class OpenCodeLogin(LoginFormat):
    """A row of the `credential` table, or an entry of OpenCode 1's auth.json."""

    def parse(self, record: Table, slot: Slot, account_record: Table) -> Login | None:
        row = record if "integrationID" in record else _row_from_legacy(record, slot)
        value = table_at(row, "value")
        if value.get("type") != "oauth":
            # An OAuth row whose type is damaged must not pass for a key.
            is_key = text(value.get("type")) and "refresh" not in value
            held = is_key and any(v for name, v in value.items() if name != "type")
            return (
                replace(opaque(value), record=row, label=row.get("integrationID")) if held else None
            )
        if not (access := text(value.get("access")) or text(value.get("refresh"))):
            return None
        expires_at = (number(value.get("expires")) or 0) / 1000
        return Login(
            row,
            access,
            text(value.get("refresh")),
            account=identity(claims(access).get("sub"), lookup(value, "metadata", "accountID")),
            label=text(row.get("integrationID")),
            issued=expires_at,
            expires_at=expires_at or None,
        )

    def is_absent(self, record: Table, slot: Slot) -> bool:
        return "integrationID" not in record and slot.member not in record

    def is_selected(self, record: Table) -> bool:
        return bool(record.get("active", True))

    def for_session(self, login: Login, present: Table, slot: Slot) -> Table:
        return login.record | {"active": present.get("active", login.record.get("active", True))}

    def for_home(self, login: Login, present: Table, slot: Slot) -> Table:
        value = login.record["value"]
        if slot.member is None:
            return (present or login.record) | {"value": value}
        tokens = {
            name: value[name] for name in ("refresh", "access", "expires", "key") if name in value
        }
        return present | {slot.member: table_at(present, slot.member) | tokens}


def _row_from_legacy(record: Table, slot: Slot) -> Table:
    integration, entry = (slot.member or "").rstrip("/"), table_at(record, slot.member or "")
    value: Table
    if entry.get("type") == "oauth":
        method = _LEGACY_METHODS.get(integration, "oauth")
        label, value = "OAuth", {"type": "oauth", "methodID": method}
        value |= {name: entry[name] for name in ("refresh", "access", "expires") if name in entry}
        names = {"accountId": "accountID", "enterpriseUrl": "enterpriseUrl"}
        metadata = {new: entry[old] for old, new in names.items() if old in entry}
    else:
        key = entry.get("token" if entry.get("type") == "wellknown" else "key")
        label, value, metadata = "API key", {"type": "key", "key": key}, table_at(entry, "metadata")
    return {
        "id": slot.row,
        "integrationID": integration,
        "label": label,
        "active": True,
        "value": value | ({"metadata": metadata} if metadata else {}),
    }


class OpenCode(Harness):
    kind = "opencode"
    title = "OpenCode"
    command = "opencode"
    acp_command = ("opencode", "acp")
    other_logins = {".data/opencode/mcp-auth.json": None}
    login_database = _DATABASE
    import_command = ("opencode", "auth", "import", "--standalone")
    entries = {
        **{
            folder + plural: Policy.ENFORCE
            for folder in ("skill", "agent", "mode", "command", "plugin", "tool")
            for plural in ("", "s")
        },
        **dict.fromkeys(("AGENTS.md", "themes"), Policy.ENFORCE),
        **dict.fromkeys(("tui.json", "tui.jsonc", "cli.json", "package.json"), Policy.FOLLOW),
    }
    mirrored = ("skills", "skill")
    conventional_home = "~/.config/opencode"
    outside_paths = ("~/.agents/skills",)
    never_staged = ("service.json", ".data", "node_modules")
    login = OpenCodeLogin()
    choices = ChoiceForm(
        models=(("model",), ("small_model",), ("agent", "*", "model"), ("agents", "*", "model")),
        modes=tuple(
            (*owner, "permission", *rule)
            for owner in ((), ("agent", "*"))
            for rule in ((), ("[*]",), ("bash",), ("bash", "[*]"))
        ),
        unguarded=("allow",),
        options=dict.fromkeys(("-m", "--model"), ("model",)),
        switches={"--auto": (("permission",), "allow")},
        opaque_variables=(
            *("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT"),
            "OPENCODE_PERMISSION",
        ),
    )
    servers = ServerForm(
        ("mcp",),
        other_keys=(("mcp", "servers"),),
        stdio={"type": "local"},
        http={"type": "remote"},
        environment="environment",
        joins_arguments=True,
        own={"codemode": False, "timeout": 3_600_000},
        reference="{env:",
    )
    sign_in = SignIn(("auth", "login", "--standalone"), "opencode-login", by_cli=True)

    def lint(self, draft: Draft) -> None:
        lint(draft)

    def resolve(self, draft: Draft) -> None:
        plain, commented = (draft.layers(name, "jsonc") for name in _SETTINGS)
        if commented:
            # opencode.jsonc wins, so the upper layers have to go into it.
            in_files = [source for source in plain if source.path.parent != draft.home]
            plain = [source for source in plain if source not in in_files]
            commented = sorted(in_files + commented, key=lambda s: s.path.parent != draft.home)
        for name, layers in zip(_SETTINGS, (plain, commented), strict=True):
            main = name == _SETTINGS[bool(commented)]
            draft.add_document(name, "jsonc", _RULES, layers, main=main)
        # Otherwise every session joins one background service, and uses the first one's account.
        draft.files["service.json"] = File(b'{"disabled": true}\n', 0o600)
        if draft.auth != "api-key":
            draft.needs.login_database = _data_folders(draft)[0] / "opencode.db"

    def providers(self, settings: Table, variables: Mapping[str, str]) -> Iterator[Choice]:
        hosts: dict[str, tuple[str, ...]] = {}
        for table in ("provider", "providers"):
            for key, provider in found_at(settings, (table, "*")):
                urls = (url for at, url in strings_in(provider) if at[-1:] == ("baseURL",))
                hosts[key[-1]] = host(next(urls, None))
                is_built_in = not (lookup(provider, "npm") or lookup(provider, "package"))
                names = hosts[key[-1]] if is_built_in else (key[-1], *hosts[key[-1]])
                yield Choice(names or key[-1:], key)
        for pattern in self.choices.models:
            for key, model in found_at(settings, pattern):
                if (name := str(model).partition("/")[0]) not in hosts:
                    yield Choice((name,), key)

    def model_names(self, written: str, settings: Table) -> tuple[str, ...]:
        return written, written.partition("/")[2].partition("#")[0]

    def restriction(self, rule: str, names: list[str] | None, *, unguarded: bool) -> Table:
        # A name with a dot is a host, and this setting takes ids.
        takes = rule == "providers" and names and not any("." in name for name in names)
        return {"enabled_providers": names} if takes else {}

    def allowing(self, settings: Table, server: str, tools: Sequence[str]) -> Table:
        return with_rules(settings, "allow", *(f"{server}_{tool}" for tool in tools))

    def keys_among(self, draft: Draft, variables: Iterable[str]) -> set[str]:
        # OpenCode knows hundreds of providers, and nearly all name their variable this way.
        settings = [draft.documents[name].value for name in _SETTINGS]
        named = {word for _, text in strings_in(settings) for word in re.findall(r"\w+", text)}
        return {
            name
            for name in variables
            if name.endswith("_API_KEY")
            or (name in named and name.isupper() and name != "MJ_PYTHON")
        }

    def signed_in_slots(self, draft: Draft, home: Path, rows: Iterable[str]) -> list[Slot]:
        database = str(draft.needs.login_database)
        return [Slot(self.kind, str(draft.home), database, _DATABASE, row) for row in rows]

    def link(self, draft: Draft) -> None:
        for name in _SETTINGS:
            settings = draft.documents[name].value
            for key, written in strings_in(settings):
                for path in _FILE_REFERENCE.findall(written):
                    if not draft.refer(path):
                        cause = f"{{file:{path}}} names a file that does not exist"
                        remedy = "Create it or correct the path. A relative one starts at the home."
                        place = place_in(draft.origins[name], key)
                        draft.report_missing(Rule.FILE_MISSING, cause, remedy, place, path)
                if key[0] in ("plugin", "plugins") and written.startswith("./"):
                    draft.refer(written)
            draft.revise(name, map_strings(settings, lambda written: _repointed(draft, written)))

    def render(self, draft: Draft, facts: Facts) -> None:
        if not (database := draft.needs.login_database):
            return
        home = str(draft.home)
        slots = [Slot(self.kind, home, str(database), _DATABASE, row) for row in facts.login_rows]
        integrations = set(facts.login_rows.values())
        for folder in () if _LEGACY_MIGRATION in facts.migrations else _data_folders(draft):
            path = folder / "auth.json"
            legacy = draft.parse(path, "json")
            for member in sorted(legacy.value if legacy else ()):
                if (integration := member.rstrip("/")) not in integrations:
                    integrations.add(integration)
                    row = f"cred_mjolnir_{integration.encode(errors='replace').hex()}"
                    slots.append(Slot(self.kind, home, str(path), _DATABASE, row, member))
        draft.logins = slots


def with_rules(
    settings: Table, effect: str, *actions: str, resources: tuple[str, ...] = ("*",)
) -> Table:
    """The last rule that matches wins, and `permissions` comes after `permission`."""
    rules = [
        {"action": action, "resource": resource, "effect": effect}
        for action in actions
        for resource in resources
    ]
    return layer(settings, {"permissions": rules}, sets=[("permissions",)])


def _repointed(draft: Draft, written: str) -> str:
    def repoint(found: re.Match[str]) -> str:
        return f"{{file:{draft.refer(found[1]) or found[1]}}}"

    return _FILE_REFERENCE.sub(repoint, written)


def _data_folders(draft: Draft) -> list[Path]:
    environ, inside = draft.around.environ, draft.home / ".data/opencode"
    own_homes = (
        xdg(environ, "XDG_CONFIG_HOME", ".config"),
        draft.around.config.user_home / ".config",
    )
    if os.path.realpath(draft.home) in [os.path.realpath(base / "opencode") for base in own_homes]:
        return [xdg(environ, "XDG_DATA_HOME", ".local/share") / "opencode", inside]
    return [inside]


HARNESS = OpenCode()
