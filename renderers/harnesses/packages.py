"""Where each harness and its ACP bridge are published, and how a pinned one is run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mj.schema.runtimes import Role


@dataclass(frozen=True)
class Package:
    name: str
    command: str
    tested: str | None = None
    # The binary in the package NAME-OS-CPU, which an install script would otherwise copy.
    native: str | None = None
    # A bridge's own copy of the harness, as a pattern of package names. It never runs.
    without: str = ""


@dataclass(frozen=True)
class Source:
    packages: Mapping[Role, Package] = field(default_factory=dict)
    # The variable that tells the bridge where the harness is.
    harness_variable: str | None = None
    # What keeps it from updating itself.
    variables: Mapping[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    # A database of logins that it migrates on opening: a variable, and the path below that.
    database: tuple[str, str] | None = None
    # Variables that would lead it to another database.
    removed: tuple[str, ...] = ()


SOURCES = {
    "codex": Source(
        {
            "harness": Package("@openai/codex", "codex", "0.183.0", "vendor/*/bin/codex"),
            "bridge": Package(
                "@agentclientprotocol/codex-acp", "codex-acp", "2.18.0", without="@openai/codex*"
            ),
        },
        harness_variable="CODEX_PATH",
        arguments=("-c", "check_for_update_on_startup=false"),
    ),
    "claude": Source(
        {
            "harness": Package("@anthropic-ai/claude-code", "claude", "2.1.361", "claude"),
            "bridge": Package(
                "@agentclientprotocol/claude-agent-acp",
                "claude-agent-acp",
                "0.119.2",
                without="@anthropic-ai/claude-agent-sdk-*",
            ),
        },
        harness_variable="CLAUDE_CODE_EXECUTABLE",
        variables={"DISABLE_AUTOUPDATER": "1", "DISABLE_UPDATES": "1"},
    ),
    "kimi": Source(
        {"harness": Package("@moonshot-ai/kimi-code", "kimi", "2.12.0")},
        variables={"KIMI_CODE_NO_AUTO_UPDATE": "1"},
    ),
    "grok": Source(variables={"GROK_DISABLE_AUTOUPDATER": "1"}),
    "muse": Source(
        {"bridge": Package("@brokkai/muse-acp", "muse-acp")}, harness_variable="MUSE_CLI"
    ),
    "opencode": Source(
        {"harness": Package("@opencode/cli", "opencode", "2.2.5", "bin/opencode")},
        variables={"OPENCODE_DISABLE_AUTOUPDATE": "1"},
        database=("XDG_DATA_HOME", "opencode/opencode.db"),
        removed=("OPENCODE_DB",),
    ),
    "dsh": Source({"harness": Package("@brokkai/dsh-acp", "dsh-acp")}),
}
