"""DSH, whose home serves dsh-acp."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mj.renderers.dotenv import read_dotenv
from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.renderers.logins import text
from mj.schema.desired import Policy
from mj.schema.diagnostics import Place, Rule
from mj.schema.documents import decode
from mj.schema.profiles import Profile
lazy from mj.renderers.front_matter import parse

_KEY = "DEEPSEEK_API_KEY"
_CREDENTIALS = ".credentials.yaml"
_MAX_INSTRUCTIONS = 1 << 20


class Dsh(Harness):
    kind = "dsh"
    title = "DSH"
    command = None
    acp_command = ("dsh-acp",)
    home_variable = "DSH_ACP_DATA_DIR"
    home_is_optional = True
    has_settings = False
    conventional_home = "~/.dsh"
    provider = "deepseek"
    key_variable = _KEY
    entries = dict.fromkeys(("AGENTS.md", "skills"), Policy.ENFORCE)
    never_staged = key_files = (_CREDENTIALS, ".env")
    conversations = ("sessions",)

    def reserved_variables(self) -> dict[str, str]:
        return super().reserved_variables() | {
            "DSH_ACP_SYSTEM_PROMPT": "Put the instructions in the home's AGENTS.md instead.",
            "DSH_ACP_PERMISSION_MODE": "Remove it: the session's target decides the mode.",
        }

    def approvals(self, profile: Profile, *, unconstrained: bool) -> dict[str, tuple[str, ...]]:
        return {"permission_mode": ("allow" if unconstrained else "ask",)}

    def resolve(self, draft: Draft) -> None:
        draft.auth = "api-key"
        draft.removed |= {"DSH_ACP_SYSTEM_PROMPT", "DSH_ACP_PERMISSION_MODE"}
        for root in reversed(draft.roots):
            if draft.exists(root / "AGENTS.md"):
                _check_instructions(draft, root / "AGENTS.md")
                break
        _find_key(draft)


def _check_instructions(draft: Draft, path: Path) -> None:
    if not path.is_file():
        problem, remedy = "is not a regular file", "Replace it with one."
    elif (excess := path.stat().st_size - _MAX_INSTRUCTIONS) > 0:
        problem, remedy = f"is {excess:,} bytes over dsh-acp's limit of 1 MiB", "Shorten it."
    else:
        decode(draft.read(path) or b"", path)
        return
    draft.report(Rule.HARNESS_REJECTS, f"AGENTS.md {problem}", remedy, Place(path))


def _find_key(draft: Draft) -> None:
    """In the order that dsh itself looks, and then the profile's `environment`."""
    path = draft.home / _CREDENTIALS
    saved = _saved_credentials(draft, path)
    exposed = bool(saved.key or saved.has_account) and bool(path.stat().st_mode & 0o077)
    dotenv = draft.home / ".env"
    sources: tuple[tuple[str, Callable[[], str | None]], ...] = (
        (str(path), lambda: None if exposed else saved.key),
        (f"${_KEY} in the environment", lambda: draft.around.environ.get(_KEY)),
        (str(dotenv), lambda: read_dotenv(draft, dotenv).get(_KEY)),
        (draft.source_of(_KEY), lambda: None if draft.defer(_KEY) else draft.declared(_KEY)),
    )
    for source, find in sources:
        if key := text(find()):
            draft.variables[_KEY], draft.key_sources[_KEY] = key, source
            draft.secrets.add(key)
            return
    if _KEY in draft.deferred:
        return
    cause = f"DSH needs {_KEY}, which is not set"
    remedy = (
        f"Save the key in DSH, export it, put it in {draft.home / '.env'}, or add {_KEY} = "
        f'{{ from_secret = "{_KEY}" }} to [profiles.{draft.name}.environment].'
    )
    if exposed:
        cause += f"; {path} is passed over because other users can read it"
        remedy = f"Run `chmod 600 {path}`."
    elif saved.is_garbled:
        cause += f"; {path} is passed over because it is not valid YAML"
    elif saved.has_account:
        cause += "; DSH is signed in to a DeepSeek account, but dsh-acp can only use an API key"
    draft.report_unset(_KEY, cause, remedy, draft.place("environment", _KEY))
    draft.removed.add(_KEY)  # Or a reference in `environment` would be reported a second time.


class _Saved(NamedTuple):
    key: str | None = None
    has_account: bool = False
    is_garbled: bool = False


def _saved_credentials(draft: Draft, path: Path) -> _Saved:
    if (raw := draft.read(path)) is None:
        return _Saved()
    saved = parse(raw.decode("utf-8-sig", "replace"))
    keys = saved.table("refs") if "version" in saved.fields else saved
    records = saved.table("records")
    return _Saved(
        keys.string(_KEY) if keys and saved.text("version") in (None, "1") else None,
        bool(records and not records.is_null("deepseek-account-platform/default")),
        bool(saved.bad_line),
    )


HARNESS = Dsh()
