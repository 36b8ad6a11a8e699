"""`[profiles.*]` and `[sessions.*]`."""

import json
import re
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, model_validator

from mj.schema.memory import Memory
from mj.schema.runtimes import Download, Platforms, Wanted
from mj.schema.seats import Delegation
from mj.schema.secrets import Environment
from mj.schema.validation import Model, Text, invalid, must, must_match

# Kinds that a Mjolnir config may hold and mj has no harness for.
FOREIGN_KINDS = ("mimo", "antigravity")
LOCALHOST = "localhost"

Kind = Annotated[
    Literal["codex", "claude", "kimi", "grok", "muse", "opencode", "dsh"],
    BeforeValidator(lambda kind: "opencode" if kind == "open-code" else kind),
]
KINDS: tuple[str, ...] = get_args(get_args(Kind)[0])
PathText = Annotated[
    Text,
    must(
        lambda path: not re.match(r"~[^/]|\$", path),
        "starts with something that mj does not expand",
        "Start it with `~/` or `/`, or make it relative to the config's folder.",
    ),
]
RoleArn = Annotated[
    str,
    must_match(
        r"arn:[^:\s]+:iam::\d{12}:role/\S+",
        "is not a role's ARN",
        "Write it as arn:aws:iam::ACCOUNT:role/NAME, with a 12-digit account.",
    ),
]
Arn = Annotated[str, must_match("(?s)arn:.*", "is not an ARN", "Start it with `arn:`.")]
CodexProfileName = Annotated[
    str,
    must_match(
        r"[A-Za-z0-9_-]+",
        "is not a name that `codex -p` takes",
        "Use only ASCII letters, digits, `-` and `_`, and leave out `.config.toml`.",
    ),
]


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError, RecursionError:
        return False


Policy = Annotated[str, must(_is_json_object, "is not a JSON object", "Give an IAM policy's JSON.")]


class AwsRole(Model):
    role_arn: RoleArn
    session_policy: Policy | None = None
    session_policy_arns: list[Arn] = []
    duration_seconds: int = Field(3600, ge=0)
    source_identity: bool = False


class Profile(Model):
    kind: Kind
    home: PathText | None = None
    files: PathText | None = None
    settings: dict[str, Any] = {}
    environment: Environment = {}
    enabled: bool = True
    optional: bool = False
    auth: Literal["login", "api-key"] | None = None
    account: Text | None = None
    directories: list[PathText] = []
    quota: bool = True
    delegation: Delegation | None = None
    memory: Memory | None = None
    aws_credentials: Literal["copy"] | None = None
    codex_profile: CodexProfileName | None = None
    guardian_review_model: Text | None = None
    version: Wanted | None = None
    bridge_version: Wanted | None = None
    download: dict[Platforms, Download] = {}
    models: list[str] = []
    aws: AwsRole | None = None
    muse_auto_review: bool | None = None
    claude_permission_mode: Literal["auto", "accept-edits", "manual"] | None = None

    # Mjolnir's keys, which are checked and have no effect.
    context_window_bytes: int | None = Field(None, ge=32768)
    mjolnir_guardian: bool = True
    load_balancing_may_consume_credits: bool = False
    subagents: Any = None

    @model_validator(mode="before")
    @classmethod
    def _explain_former_spellings(cls, table: Any) -> Any:
        if isinstance(table, dict):
            if table.get("kind") == "deepseek":
                raise invalid("names a harness that is gone", 'Use kind = "dsh".', "kind")
            for key in ("model", "reasoning_effort"):
                if key in table:
                    remedy = (
                        "Set it in the profile's `settings` table, under the harness's own key."
                    )
                    raise invalid("is the harness's choice, not the profile's", remedy, key)
        return table


class SessionGroup(Model):
    profile: Text
    target: Text = LOCALHOST
    count: int | None = Field(None, ge=0)
    delegation: Delegation | None = None
