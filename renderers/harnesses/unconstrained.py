"""How each harness is told to run any command, unasked and with no sandbox of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mj.schema.profiles import Profile
from mj.schema.values import Key, Table

# They have neither a sandbox nor a reviewer, in any mode.
WITHOUT_GUARDIAN = ("kimi", "opencode", "dsh")


@dataclass(frozen=True)
class Unconstrained:
    """What an ACP session opens with is in `Harness.approvals`."""

    # Keys of the main settings file, each replaced whole.
    settings: Mapping[Key, Any] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    # Variables that are true only of a container or an instance.
    if_disposable: Mapping[str, str] = field(default_factory=dict)
    # A word that a variable's list of words has to hold.
    words: Mapping[str, str] = field(default_factory=dict)
    # For its own CLI.
    arguments: tuple[str, ...] = ()


def _codex(profile: Profile, settings: Table) -> Unconstrained:
    # A permission profile takes the place of `sandbox_mode`.
    mode: dict[Key, Any] = {("sandbox_mode",): "danger-full-access"}
    if "default_permissions" in settings:
        mode = {("default_permissions",): ":danger-full-access"}
    return Unconstrained(
        mode | {("approval_policy",): "never"}, {"INITIAL_AGENT_MODE": "agent-full-access"}
    )


def _muse(profile: Profile, settings: Table) -> Unconstrained:
    reviewed = profile.muse_auto_review
    return Unconstrained(
        variables={} if reviewed else {"MUSE_APPROVAL_MODE": "allowAll"},
        words={"MUSE_SERVE_ARGS": "--disable-sandbox"},
        arguments=() if reviewed else ("--yolo",),
    )


FORMS: Mapping[str, Callable[[Profile, Table], Unconstrained]] = {
    "codex": _codex,
    "claude": lambda *_: Unconstrained(
        {
            ("permissions", "defaultMode"): "bypassPermissions",
            ("skipDangerousModePermissionPrompt",): True,
            ("sandbox", "enabled"): False,
        },
        # Without it, Claude Code refuses this mode to root.
        if_disposable={"IS_SANDBOX": "1"},
    ),
    "kimi": lambda *_: Unconstrained({("default_permission_mode",): "auto"}),
    "grok": lambda *_: Unconstrained(
        {("ui", "permission_mode"): "always-approve"}, {"GROK_SANDBOX": "off"}
    ),
    "muse": _muse,
    "opencode": lambda *_: Unconstrained({("permission",): "allow"}),
    "dsh": lambda *_: Unconstrained(),
}
