"""OpenCode, Kimi Code and DSH."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mj.renderers.draft import Draft
from mj.renderers.harnesses.opencode import with_rules
from mj.renderers.harnesses.seating.base import Caller, Seating
from mj.renderers.harnesses.seating.limits import Limits, anchored
from mj.schema.seats import Access
from mj.schema.values import Table, layer, lookup, scalars_in, table_at, with_value


class OpenCodeSeating(Seating):
    delegates = True
    project_settings = tuple(
        f"{folder}opencode.{ending}"
        for folder in ("", ".opencode/")
        for ending in ("json", "jsonc")
    )
    modes = {"read": "plan", "edit": "build", "full": "build"}
    acting_entries = tuple(
        folder + plural for folder in ("agent", "mode", "plugin", "tool") for plural in ("", "s")
    )
    ambient_variables = ("OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH")

    def provider_of(self, model: str, providers: list[tuple[str, ...]], settings: Table) -> str:
        return model.partition("/")[0]

    def without_subagents(self, settings: Table) -> Table:
        return with_rules(settings, "deny", "subagent")

    def as_parent(self, settings: Table, tools: Sequence[str], hook: str) -> Table:
        # A call does not say which agent made it, so the one that may not edit cannot make it.
        names = [f"mj-agents_{tool}" for tool in tools]
        plan = with_rules(table_at(settings, "agents", "plan"), "deny", *names)
        return with_value(settings, ("agents", "plan"), plan)

    def access(self, caller: Caller) -> Access:
        limited = [action for settings in caller.settings for action, _ in _limited(settings)]
        is_limited = any(fnmatchcase(tool, one) for one in limited for tool in ("edit", "write"))
        return "read" if is_limited else "edit"

    def unreadable(self, settings: Table, folders: Sequence[Path]) -> Iterator[str]:
        for action, resource in _limited(settings):
            if action == "read":
                # Its star crosses slashes.
                yield anchored(re.sub(r"/\*+(?!/)", "/**/*", resource))

    def limited(self, settings: Table, access: Access, limits: Limits, cwd: Path) -> Table:
        if not limits.unreadable:
            return settings
        rules = with_rules({}, "deny", "read", resources=tuple(limits.wildcards(cwd)))
        # A search shows what a file holds, whatever the rules for reading.
        rules = with_rules(rules, "deny", "grep")
        return settings | {"agents": {self.modes[access]: rules}}

    def confined(self, settings: Table, access: Access) -> Table:
        # An agent's own rules come after all others.
        acting = {*self.acting_entries, "default_agent"} - {"tools"}
        kept = {key: value for key, value in settings.items() if key not in acting}
        denied = ["shell", "bash", "execute", "webfetch", "external_directory"]
        kept = with_rules(kept, "deny", *denied, *["edit"] * (access == "read"))
        return with_rules(kept, "deny", "edit", resources=(".*", "*/.*"))

    def confining_variables(self, folders: Sequence[Path]) -> dict[str, str]:
        return {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", "OPENCODE_CONFIG_CONTENT": ""}


def _limited(settings: Table) -> Iterator[tuple[str, str]]:
    """The action and resource of each rule that asks or denies, but for the planning agent's."""
    agents = table_at(settings, "agent") | table_at(settings, "agents")
    for table in (settings, *(table_at(agents, name) for name in agents.keys() - {"plan"})):
        for key in ("permission", "tools"):
            for at, effect in scalars_in(table.get(key, {})):
                if effect not in ("allow", True):
                    action, resource, *_ = *map(str, at), "*", "*"
                    yield action, resource
        for rule in _items(table.get("permissions")):
            if lookup(rule, "effect") != "allow":
                yield str(lookup(rule, "action")), str(lookup(rule, "resource", default="*"))


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class KimiSeating(Seating):
    """Its stop hook runs once a turn has been released, so it cannot hold one."""

    modes = {"read": "plan", "edit": "default", "full": "default"}
    asks_to_read = True
    acting_entries = ("hooks", "plugins", "agents")
    ambient_variables = ("KIMI_CODE_NO_AUTO_UPDATE", "KIMI_DISABLE_TELEMETRY")

    def provider_of(self, model: str, providers: list[tuple[str, ...]], settings: Table) -> str:
        return str(lookup(settings, "models", model, "provider")).removeprefix("managed:")

    def without_subagents(self, settings: Table) -> Table:
        return _ruling(settings, "deny", "Agent", "AgentSwarm")

    def limited(self, settings: Table, access: Access, limits: Limits, cwd: Path) -> Table:
        if not limits.unreadable:
            return settings
        # The stars of its own patterns pass over hidden names.
        settings = _ruling(settings, "ask", "Read", "ReadMediaFile")
        return _ruling(settings, "deny", "Grep")

    def confined(self, settings: Table, access: Access) -> Table:
        rules = _items(lookup(settings, "permission", "rules"))
        kept = [rule for rule in rules if lookup(rule, "decision") != "allow"]
        denied = ["Bash", "CronCreate", "ExitPlanMode", "FetchURL", "mcp__*"]
        denied += ["Write", "Edit"] * (access == "read")
        # Else it writes anywhere in a repository unasked, and mj could refuse nothing.
        kept += [{"decision": "ask", "pattern": tool} for tool in ("Write", "Edit")]
        return _ruling(settings | {"permission": {"rules": kept}}, "deny", *denied)

    def confining_variables(self, folders: Sequence[Path]) -> dict[str, str]:
        return {"KIMI_CODE_TRUST_WORKSPACE": "0"}


def _ruling(settings: Table, decision: str, *tools: str) -> Table:
    rules = [{"decision": decision, "pattern": tool} for tool in tools]
    return layer(settings, {"permission": {"rules": rules}}, sets=[("permission", "rules")])


class DshSeating(Seating):
    """Its sessions ask before every write and command, and mj answers for a child."""

    delegates = True
    has_subagents = False
    modes = {"read": "plan", "edit": "agent", "full": "agent"}
    ambient_variables = ("DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL")

    def has_own_catalog(self, draft: Draft) -> bool:
        return True
