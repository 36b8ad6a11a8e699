"""Codex."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mj.renderers.draft import Draft
from mj.renderers.harnesses.codex import CONFIG, layers
from mj.renderers.harnesses.seating.base import Caller, Seating
from mj.renderers.harnesses.seating.limits import Limits, anchored
from mj.schema.desired import STAGED_HOME
from mj.schema.seats import Access
from mj.schema.values import Table, layer, lookup, strings_in, table_at

_ACCESS: dict[str, Access] = {"workspace-write": "edit", "danger-full-access": "full"}
_ACTING_FEATURES = ("hooks", "plugins", "apps", "browser_use", "computer_use")
# The permission profile of a child that has limits.
_PROFILE = "mj-child"
_WORKSPACE = ":workspace_roots"


class CodexSeating(Seating):
    delegates = True
    project_settings = (".codex/config.toml",)
    modes = {"read": "read-only", "edit": "workspace-write", "full": "workspace-write"}
    asks_to_edit = False
    # A command that a rule allows runs outside the sandbox.
    acting_entries = ("rules", "hooks.json", "hooks", "plugins")
    ambient_variables = ("CODEX_CA_CERTIFICATE",)
    variable_file = ".env"
    hook_seconds = 3600

    def has_own_catalog(self, draft: Draft) -> bool:
        return draft.needs.catalog is None

    def without_subagents(self, settings: Table) -> Table:
        off = {"agents": {"enabled": False}}
        has_second = lookup(settings, "features", "multi_agent_v2")
        return layer(
            settings, off | ({"features": {"multi_agent_v2": False}} if has_second else {})
        )

    def access(self, caller: Caller) -> Access:
        if any(settings.get("approval_policy") == "untrusted" for settings in caller.settings):
            return "read"
        if caller.guarded("apply_patch", "Edit", "Write"):
            return "read"
        sandbox = lookup(caller.meta, "x-codex-turn-metadata", "sandbox_mode")
        access = _ACCESS.get(str(sandbox), "read")
        return "edit" if access == "full" and caller.guarded("Bash") else access

    def unreadable(self, settings: Table, folders: Sequence[Path]) -> Iterator[str]:
        for profile in table_at(settings, "permissions").values():
            for key, effect in strings_in(table_at(profile, "filesystem")):
                path = "/".join(str(part) for part in key if part not in (_WORKSPACE, "."))
                # A denial of all that lies around the workspace does not hold for the workspace.
                is_around = path in ("", "~") or folders[0].is_relative_to(path)
                if effect in ("deny", "none") and not path.startswith(":") and not is_around:
                    yield anchored(path)

    def limited(self, settings: Table, access: Access, limits: Limits, cwd: Path) -> Table | None:
        # A mode takes the place of its own permission profile, whose denials are to stay.
        limits = replace(limits, unreadable=[*limits.unreadable, *self.unreadable(settings, [cwd])])
        guarded = {name.rstrip("/"): "read" for name in limits.unwritable if access == "edit"}
        if any((cwd / name).is_symlink() for name in guarded):
            return None
        # Its sandbox gives up on a glob with many matches, and on a path through a link.
        denied = sorted(filter(os.path.exists, map(os.path.realpath, limits.existing(cwd))))
        if not guarded and not denied:
            return settings
        paths: Table = dict.fromkeys(map(_spelled, denied), "deny")
        profile = {
            "extends": ":workspace" if access == "edit" else ":read-only",
            "filesystem": paths | ({_WORKSPACE: guarded} if guarded else {}),
        }
        profiles = table_at(settings, "permissions") | {_PROFILE: profile}
        return settings | {"sandbox_mode": "read-only", "permissions": profiles}

    def mode(self, settings: Table, access: Access) -> str:
        is_limited = access != "full" and _PROFILE in table_at(settings, "permissions")
        return f"permission-profile:{_PROFILE}" if is_limited else self.modes[access]

    def confined(self, settings: Table, access: Access) -> Table:
        modes = {"sandbox_mode", "default_permissions"}
        # With a permission profile, these two would decide who answers its questions.
        approvals = {"approval_policy", "approvals_reviewer"}
        widening = {"projects", "sandbox_workspace_write", *modes, *approvals}
        kept = {key: value for key, value in settings.items() if key not in widening}
        # The thread that titles a conversation has tools too, and takes its mode from here.
        kept |= {"sandbox_mode": "read-only"} if modes & settings.keys() else {}
        return layer(kept, {"features": dict.fromkeys(_ACTING_FEATURES, False)})

    def confining_variables(self, folders: Sequence[Path]) -> dict[str, str]:
        # The ACP server trusts a project of which nothing else is said.
        projects = {str(folder): {"trust_level": "untrusted"} for folder in folders}
        return {"CODEX_CONFIG": json.dumps({"projects": projects})}

    def is_failure(self, update: Table) -> bool:
        # The provider's error comes as if the model had said it.
        return bool(lookup(update, "_meta", "codex", "threadStatus", "type") == "systemError")

    def with_hook(self, settings: Table, event: str, command: str) -> Table:
        """With the record by which Codex trusts this one hook, as it would write it itself."""
        hook = {"type": "command", "command": command, "timeout": self.hook_seconds}
        settings = layer(settings, {"hooks": {event: [{"hooks": [hook]}]}}, sets=layers.SETS)
        name = re.sub(r"\B(?=[A-Z])", "_", event).lower()
        identity = {"event_name": name, "hooks": [hook | {"async": False}]}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"))
        position = settings["hooks"][event].index({"hooks": [hook]})
        trust = {"trusted_hash": f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"}
        key = f"{STAGED_HOME}/{CONFIG}:{name}:{position}:0"
        return layer(settings, {"hooks": {"state": {key: trust}}})


def _spelled(path: str) -> str:
    """As a glob, if it would be taken for one or is not UTF-8."""
    spelled = re.sub(r"[*?[\ud800-\udfff]", "?", path)
    return f"{spelled}/**" if "?" in spelled and os.path.isdir(path) else spelled
