"""What every harness module provides. It returns values, and writes nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mj.renderers.choices import Choice, ChoiceForm
from mj.renderers.draft import Draft
from mj.renderers.logins import LoginFormat, load_record
from mj.renderers.server_forms import ServerForm
from mj.schema.desired import STAGED_HOME, Desired, KeyRules, Policy
from mj.schema.diagnostics import Diagnostic
from mj.schema.facts import Facts
from mj.schema.logins import Login, Slot
from mj.schema.profiles import Profile
from mj.schema.values import Key, Table, map_strings
lazy from mj.renderers.skills import report_clashes, skills_of


@dataclass(frozen=True)
class Launch:
    """How a process is pointed at a staged home."""

    variables: dict[str, str]
    diagnostics: list[Diagnostic] = field(default_factory=list)


class SignIn(NamedTuple):
    """How a person signs in to an empty home."""

    # For the harness's CLI.
    arguments: tuple[str, ...]
    # The ACP method that is taken unasked. With None, the only one that is advertised.
    method: str | None = None
    # Whether that method is the CLI's command anyway, so that no server has to start.
    by_cli: bool = False
    # Methods that store a key, each with the variables that it reads.
    key_methods: Mapping[str, tuple[str, ...]] = frozendict()
    # Methods whose result is not a login that mj syncs.
    unsynced_methods: tuple[str, ...] = ()
    # The keys of the settings that govern a sign-in.
    settings: tuple[str, ...] = ()
    # Files that a sign-in makes, and without which the login is of no use.
    made_files: tuple[str, ...] = ()


class SetupToken(NamedTuple):
    """A long-lived token that the CLI prints, and that a session gets in a variable."""

    arguments: tuple[str, ...]
    prefix: str
    variable: str
    # Beside the config.
    file: str
    # A command that reports the login as JSON, and the login that such a report stands for.
    status_arguments: tuple[str, ...]
    login_from: Callable[[Table, str], Login | None]


class Harness:
    kind: str
    title: str
    # The harness's own CLI, and its ACP server.
    command: str | None
    acp_command: tuple[str, ...]
    # What the CLI gets first when it runs on a terminal.
    terminal_arguments: tuple[str, ...] = ()
    home_variable = "XDG_CONFIG_HOME"
    conventional_home: str
    home_is_optional = False
    has_settings = True
    # The variable that alone is enough to run it, for a harness that has no login.
    key_variable: str | None = None
    # What it loads whatever its home is.
    outside_paths: tuple[str, ...] = ()
    profile_keys: tuple[str, ...] = ()

    # What is copied from the home. A later entry overrides an earlier one that holds it.
    entries: Mapping[str, Policy]
    # Trees that hold exactly what the sources do, and are swapped as one.
    mirrored: tuple[str, ...] = ("skills",)
    # What the harness writes inside staged folders. It is neither copied nor touched.
    own_folders: tuple[str, ...] = ()
    # Private state. Like the login files, no reference or `files` folder brings it in.
    never_staged: tuple[str, ...] = ()
    # Folders of conversations, and files that index them one JSON line each.
    conversations: tuple[str, ...] = ()
    conversation_indexes: tuple[str, ...] = ()
    # Files in a conversation's folder that are rewritten as it goes on.
    conversation_summaries: tuple[str, ...] = ()

    # None if it takes no MCP server from its home.
    servers: ServerForm | None = None
    choices = ChoiceForm()
    # Tables of the main settings file that set the session's variables.
    variable_tables: tuple[Key, ...] = ()
    # What a policy calls the service that it talks to by default.
    provider: str

    login = LoginFormat()
    login_files: tuple[str, ...] = ()
    # Logins that mj does not sync, such as an MCP server's: a file or folder, or one key of a file.
    other_logins: Mapping[str, str | None] = frozendict()
    # Other files that hold keys: in the home, and beside the config.
    key_files: tuple[str, ...] = ()
    keys_beside_config: tuple[str, ...] = ()
    # A database of logins in the staged home, and the command that makes it from a file of them.
    login_database: str | None = None
    import_command: tuple[str, ...] = ()
    # Variables that would be used in place of a subscription login.
    competing_variables: tuple[str, ...] = ()
    sign_in: SignIn | None = None
    setup_token: SetupToken | None = None
    # Keys of the settings that start other programs, which a probe does without.
    acting_keys: tuple[str, ...] = ("hooks", "notify", "mcp", "mcpServers", "mcp_servers")

    @property
    def uses_xdg(self) -> bool:
        """Whether it finds its home as $XDG_CONFIG_HOME/<kind>."""
        return self.home_variable == "XDG_CONFIG_HOME"

    def reserved_variables(self) -> dict[str, str]:
        """The variables that a profile may not set, each with what to do instead."""
        return dict.fromkeys(self.home_variables(Path()), "Remove it, and set `home` instead.")

    def home_variables(self, home: Path) -> dict[str, str]:
        if self.uses_xdg:
            return {"XDG_CONFIG_HOME": str(home.parent), "XDG_DATA_HOME": str(home / ".data")}
        return {self.home_variable: str(home)}

    def resolve(self, draft: Draft) -> None:
        """Add the settings files and logins, and say what is needed from outside."""

    def instruction_files(self, draft: Draft) -> list[str]:
        return ["AGENTS.md"]

    def instruction_file(self, draft: Draft) -> str:
        """The one that the harness is sure to read."""
        return self.instruction_files(draft)[0]

    def link(self, draft: Draft) -> None:
        """With the entries staged, follow and rewrite the paths that settings hold."""

    def render(self, draft: Draft, facts: Facts) -> None:
        """Add what depends on facts."""

    def lint(self, draft: Draft) -> None:
        """For doctor: report what the harness would reject or drop, but mj can stage."""
        report_clashes(draft, skills_of(draft, self.mirrored))

    def providers(self, settings: Table, variables: Mapping[str, str]) -> Iterator[Choice]:
        """For a policy: the services that a session is set up to use."""
        yield Choice((self.provider,))

    def model_names(self, written: str, settings: Table) -> tuple[str, ...]:
        return (written,)

    def restriction(self, rule: str, names: list[str] | None, *, unguarded: bool) -> Table:
        """The settings, if it has any, with which it keeps to a rule of a policy while it runs.

        `names` are all that the rule allows, if they are no patterns.
        """
        return {}

    def allowing(self, settings: Table, server: str, tools: Sequence[str]) -> Table:
        """The main settings, with the rules by which these tools of a server run unasked."""
        return settings

    def variants(self, home: Path) -> dict[str, Table]:
        """For setup: this home's further profiles, by name, with the keys that pick each."""
        return {}

    def spellings(self, key: Key, table: Table) -> list[Key]:
        """For explain: the keys under which a layer may have written a merged key."""
        return [key]

    def launch(self, desired: Desired, home: Path, cwd: Path) -> Launch:
        return Launch(self.home_variables(home))

    def add_plugin_record(self, draft: Draft, name: str, *units: Key) -> None:
        """Stage a list of installed plugins, whose absolute paths must lead to the staged ones."""

        def repoint(path: str) -> str:
            moved = draft.relocated(path)
            return moved if moved.startswith(f"{STAGED_HOME}/plugins/") else path

        rules = KeyRules({(): Policy.FOLLOW}, units=units, bookkeeping=((),))
        draft.add_document(name, "json", rules)
        draft.revise(name, map_strings(draft.documents[name].value, repoint))

    def slot(self, draft: Draft, name: str) -> Slot:
        return Slot(self.kind, str(draft.home), str(draft.home / name), name)

    def signed_in_slots(self, draft: Draft, home: Path, rows: Iterable[str]) -> list[Slot]:
        """Where the logins belong that a sign-in may have left in `home` or as its `rows`."""
        return draft.logins or []

    def keychain_item(self, home: Path) -> str | None:
        """Where a sign-in in `home` is stored on this system, if not in its file."""
        return None

    def approvals(self, profile: Profile, *, unconstrained: bool) -> dict[str, tuple[str, ...]]:
        """For each ACP option, the values that a session may open with, the best first."""
        return {}

    def login_in(self, draft: Draft, slot: Slot) -> Login | None:
        return self.login.parse(load_record(draft.read(Path(slot.path))), slot, {})

    def keys_among(self, draft: Draft, variables: Iterable[str]) -> set[str]:
        """For doctor: those of `variables` with which the harness can run without a login."""
        keys = set(self.competing_variables).intersection(variables)
        return {name for name in keys if not name.endswith("_URL")}

    def declares_key(self, draft: Draft) -> bool:
        return not draft.profile.environment.keys().isdisjoint(self.competing_variables)

    def use_logins(self, draft: Draft, *slots: Slot) -> None:
        """Give sessions these logins of the home, unless a key is meant to pay."""
        logins = [login for slot in slots if (login := self.login_in(draft, slot))]
        subscribed = any(not login.is_key for login in logins)
        if draft.auth != "login" and self.declares_key(draft):
            draft.auth = "api-key"
            # An exported one of these could outrank the profile's own.
            draft.removed |= self.keys_among(draft, self.competing_variables)
            draft.removed -= draft.profile.environment.keys()
        if not (draft.auth == "api-key" and subscribed):
            draft.logins = list(slots)
        if draft.auth is None and logins:
            draft.auth = "login" if subscribed else "api-key"
        if draft.auth == "login":
            draft.removed.update(self.competing_variables)
