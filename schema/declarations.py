"""What is declared once for many profiles: instructions, skills, MCP servers, includes, policy."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from mj.schema.profiles import Kind, PathText
from mj.schema.secrets import Environment, Reference, Value
from mj.schema.validation import Model, Text, invalid, must, must_match
from mj.schema.values import Table

GitUrl = Annotated[
    Text,
    must(
        lambda url: not re.match(r"(?i)https?://[^/]*@|\w+://[^/@]*:[^/@]*@", url),
        "holds a user or a password, which mj.lock would repeat",
        "Remove it, and let git's credential helper or an SSH key sign in.",
    ),
]
Revision = Annotated[
    Text,
    must_match(
        r"[^-+\s:*^~][^\s:*^~]*",
        "is not a branch, a tag or a commit",
        'Name one, such as rev = "main".',
    ),
]
IdOrHost = Annotated[Text, must(lambda name: "/" not in name, "is a URL", "Write its host alone.")]
Program = Annotated[
    Text,
    must(
        lambda name: name.startswith("/") or not re.search(r"^~|[\s/]", name),
        "is neither a program's name nor an absolute path",
        "Put its arguments in `args`. A harness expands no `~`, and starts in any directory.",
    ),
]
Version = Annotated[
    str,
    must_match(r"\d{1,9}(\.\d{1,9})*", "is not a version", 'Write it like "1.2".'),
]


_OTHER_SPELLINGS = {
    "env": "Call it `environment`.",
    "http_headers": "Call it `headers`.",
    **dict.fromkeys(("type", "transport"), "Remove it: `command` or `url` says which it is."),
    **dict.fromkeys(
        ("cwd", "enabled", "timeout", "oauth", "startup_timeout_sec", "tool_timeout_sec"),
        "Put it in that harness's table, such as [mcp_servers.NAME.codex].",
    ),
}


class Scoped(Model):
    """With neither key it reaches every profile. With both, a profile must be in both."""

    profiles: list[Text] | None = None
    kinds: list[Kind] | None = None


class Instruction(Scoped):
    path: PathText


class Fetched(Scoped):
    """A folder, or a path in a git repository."""

    path: PathText | None = None
    git: GitUrl | None = None
    rev: Revision = "HEAD"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if not self.git and not self.path:
            raise invalid("has neither `path` nor `git`", "Add one.")
        if not self.git and "rev" in self.model_fields_set:
            raise invalid("is set without `git`", "Add `git`, or remove it.", "rev")
        if self.git and re.search(r"^[/~]|(^|/)\.\.(/|$)", self.path or ""):
            raise invalid(
                "leads out of the repository", "Start it at the repository's top.", "path"
            )
        return self

    @property
    def wanted(self) -> Table:
        """What a pin must have been made for."""
        return {"git": self.git, "rev": self.rev, "path": self.path or "."}


class Skills(Fetched):
    only: list[Text] | None = None


def _by_own_name(names: Any) -> Any:
    listed = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return {name: {"from_secret": name} for name in names} if listed else names


class Include(Fetched):
    secrets: Annotated[dict[Text, Reference], BeforeValidator(_by_own_name)] = {}

    @model_validator(mode="after")
    def _names_its_profiles(self) -> Self:
        if self.profiles is None:
            raise invalid("has no `profiles`", "List the profiles that this config may reach.")
        return self


class Server(Scoped):
    command: Program | None = None
    args: list[str] = []
    environment: Environment = {}
    url: (
        Annotated[
            str,
            must_match(r"(?s)https?://[^/\s].*", "is not a URL", "Start it with https://."),
        ]
        | None
    ) = None
    headers: Environment = {}
    bearer_token: Reference | None = None
    optional: bool = False
    # Further fields, in one harness's own form.
    codex: Table = {}
    claude: Table = {}
    kimi: Table = {}
    grok: Table = {}
    muse: Table = {}
    opencode: Table = {}

    @model_validator(mode="before")
    @classmethod
    def _explain_other_spellings(cls, table: Any) -> Any:
        for key, remedy in _OTHER_SPELLINGS.items():
            if isinstance(table, dict) and key in table:
                raise invalid("is one harness's own key", remedy, key)
        return table

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if not self.command and not self.url:
            raise invalid("has neither `command` nor `url`", "Add one.")
        way = "command" if self.command else "url"
        for key in ("url", "headers", "bearer_token") if self.command else ("args", "environment"):
            if getattr(self, key):
                raise invalid(f"does not go with `{way}`", "Remove one of them.", key)
        if self.bearer_token and "authorization" in map(str.lower, self.headers):
            raise invalid("is set beside an Authorization header", "Remove one.", "bearer_token")
        return self

    def values(self) -> dict[tuple[str, ...], Value]:
        """Each value that may be a reference, by its key."""
        found: dict[tuple[str, ...], Value] = {
            (table, name): value
            for table in ("environment", "headers")
            for name, value in getattr(self, table).items()
        }
        return found | ({("bearer_token",): self.bearer_token} if self.bearer_token else {})


class Policy(Scoped):
    """Each list holds the patterns of what is allowed. A list that is left out allows all."""

    min_versions: dict[Kind, Version] = {}
    providers: list[IdOrHost] | None = None
    models: list[Text] | None = None
    mcp_servers: list[IdOrHost] | None = None
    permission_modes: list[Text] | None = None


class Git(Model):
    allowed_signers: PathText
    revoked_keys: PathText | None = None


class Pin(Model):
    git: Text
    rev: Text
    path: Text
    commit: Annotated[str, must_match("[0-9a-f]{40}", "is not a commit", "Run `mj lock`.")]
    hash: Annotated[str, must_match("sha256-[0-9a-f]{64}", "is not a hash", "Run `mj lock`.")]
