"""Compiling Codex's config: profile files, referenced files and providers."""

import tomllib

import pytest

from tests.support.batch import CHATGPT_LOGIN, Batch, each, line_at, load, tree
from tests.support.provider import Provider
from tests.support.sandbox import Sandbox, write

DOMAINS = "permissions.dev.network.domains"
PROXY = "features.network_proxy.credentials"
# Profile -> config.toml, the profile file, and the two as one file.
MERGES = {
    "depth": ("a.b = { c = 1, d = [1] }", "a.b.d = [2]", "a.b = { c = 1, d = [2] }"),
    "table-over-scalar": ("a = 1", "a.b = 2", "a.b = 2"),
    **{
        f"{feature}-{number}": tuple(f"features.{feature} = {value}" for value in values)
        for feature in ("code_mode", "network_proxy", "sleep_tool")
        for number, values in enumerate(
            [
                ("true", "{ a = 1 }", "{ enabled = true, a = 1 }"),
                ("{ enabled = true, a = 1 }", "false", "{ enabled = false, a = 1 }"),
            ]
        )
    },
    "plain-feature": ("features.other.a = 1", "features.other = true", "features.other = true"),
    "domains": (
        DOMAINS + ' = { "API.Example.test." = "allow", "[::1]:80" = "allow", "b.test" = "allow" }',
        DOMAINS + ' = { "api.example.test:443" = "deny", "::1" = "deny" }',
        DOMAINS + ' = { "api.example.test" = "deny", "::1" = "deny", "b.test" = "allow" }',
    ),
    "credentials": (
        PROXY + ' = { old.env = ["A", "B"], other.env = ["C"] }',
        PROXY + ' = { new.env = ["B"] }',
        PROXY + ' = { other.env = ["C"], new.env = ["B"] }',
    ),
    "alias-below": (
        "memories.no_memories_if_mcp_or_web_search = true",
        "memories.disable_on_external_context = false",
        "memories.disable_on_external_context = false",
    ),
    "alias-above": (
        "memories.disable_on_external_context = false",
        "memories.no_memories_if_mcp_or_web_search = true",
        "memories.disable_on_external_context = true",
    ),
}

ACME = 'model_provider = "acme"\n[model_providers.acme]\n'
SERVED = ACME + 'base_url = "URL/v1"\n'
KEYED = SERVED + 'env_key = "ACME_KEY"\n'
# Profile -> a config.toml with a fault on its last line, the code, and a part of the remedy.
REFUSED = {
    "no-instructions": ('\nmodel_instructions_file = "absent.md"', "MJ203", "starts at the home"),
    "no-compact": ('experimental_compact_prompt_file = "~/absent.md"', "MJ203", "Create"),
    "no-catalog": ('model_catalog_json = "absent.json"', "MJ203", "Create"),
    "old-selector": ('profile = "fast"', "MJ206", "codex_profile"),
    "no-table": ('model_providers.acme.name = "A"\nmodel_provider = "amce"', "MJ206", "`acme`"),
    "chat": (KEYED + 'wire_api = "chat"', "MJ206", '"responses"'),
    "no-scheme": (ACME + 'env_key = "ACME_KEY"\nbase_url = "localhost/v1"', "MJ206", "https://"),
    "blank-key": (SERVED + 'env_key = " "', "MJ206", "a value"),
    "unset-key": (SERVED + 'env_key = "UNSET"', "MJ301", "Export UNSET"),
    "pasted-key": (SERVED + 'env_key = "sk-made-up-pasted"', "MJ104", "not the key itself"),
    "keyring": ('cli_auth_credentials_store = "keyring"', "MJ310", '"file"'),
}
WARNED = {
    "no-role-file": ('agents.scout.config_file = "absent.toml"', "MJ207"),
    "keyless": (SERVED, "MJ303"),
    "two-credentials": (KEYED + "requires_openai_auth = true", "MJ303"),
}
DECLARED = 'environment.ACME_KEY = "from-profile"'
# Profile -> its table, its config.toml, and the key that the provider gets.
KEYS = {
    "exported": ("", KEYED, "from-shell"),
    "declared": (DECLARED, KEYED, "from-profile"),
    "saved": ('environment.ACME_KEY = { from_secret = "SAVED" }', KEYED, "from-secrets"),
    "inline": ("", SERVED + 'experimental_bearer_token = "from-file"', "from-file"),
    "both": ("", KEYED + 'experimental_bearer_token = "from-file"', "from-shell"),
}
SELF_SERVED = {"by-login": "requires_openai_auth = true", "by-command": 'auth.command = "vault"'}
BUILT_IN = ("amazon-bedrock", "amazon-bedrock-runtime", "ollama", "lmstudio")


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    batch = Batch(box := Sandbox(tmp_path_factory.mktemp("codex")))
    box.env["ACME_KEY"] = "from-shell"
    write(box.repo / "secrets.toml", 'SAVED = "from-secrets"', 0o600)
    with Provider() as provider:

        def add(name, config, table="", files=None, **others):
            config = config.replace("URL", f"{provider.url}/{name}")
            home = {"config.toml": config, "auth.json": CHATGPT_LOGIN}
            return batch.add(name, "codex", table, home | others, files)

        for name, (base, over, _) in MERGES.items():
            add(name, base, 'codex_profile = "alt"', **{"alt.config.toml": over})
        for name, (config, *_) in (REFUSED | WARNED).items():
            add(name, config)
        for name, (table, config, _) in KEYS.items():
            add(name, config, table)
        for name in BUILT_IN:
            add(name, f'model_provider = "{name}"', 'environment.AWS_REGION = "eu-west-1"')
        for name, setting in SELF_SERVED.items():
            add(name, SERVED + setting, **{"models.json": {"models": [{"slug": "m"}]}})
            provider.routes[f"/{name}/v1/models"] = lambda _: (401, "")
        add("no-fallback", KEYED, 'environment.ACME_KEY = { from_secret = "ABSENT" }')
        add("wants-login", KEYED, 'auth = "login"')
        add("bad-overlay", "", 'codex_profile = "alt"', **{"alt.config.toml": "\nmodel = m"})
        add(
            "order",
            "# why\na = 1\nb = 1\nc = 1\nd = 1\n",
            'codex_profile = "alt"\nsettings.d = 4',
            {"config.toml": "b = 2\nc = 2\nd = 2", "alt.config.toml": "c = 3\nd = 3"},
        )
        references = """
            model_instructions_file = "notes/base.md"
            experimental_compact_prompt_file = "../compact.md"
            agents.scout.config_file = "roles/scout.toml"
            log_dir = "~/references/codex/log"
            """
        files = ("notes/base.md", "notes/other.md", "../compact.md", "roles/scout.toml")
        add("references", references, **dict.fromkeys(files, ""))
        batch.requests = provider.requests
        yield batch.apply(status=1)


@each(MERGES)
def test_profile_file_merges_as_codex_merges_it(batch, name):
    assert load(batch.staged(name) / "config.toml") == tomllib.loads(MERGES[name][2])


def test_layers_are_home_then_files_then_profile_file_then_settings(batch):
    text = (batch.staged("order") / "config.toml").read_text()
    assert text == "# why\na = 1\nb = 2\nc = 3\nd = 4\n"


def test_broken_profile_file_is_an_error_at_its_line(batch):
    found = batch.blocked("bad-overlay", "MJ102")
    assert (found["file"], found["line"]) == (f"{batch.homes['bad-overlay']}/alt.config.toml", 2)


@each(REFUSED)
def test_config_that_codex_could_not_use_is_refused_at_its_line(batch, name):
    config, code, remedy = REFUSED[name]
    found = batch.blocked(name, code)
    assert line_at(found) == config.splitlines()[-1]
    assert remedy in found["remedy"]
    assert "made-up-pasted" not in batch.output


@each(WARNED)
def test_doubtful_config_applies_with_a_warning(batch, name):
    assert (batch.actions[name], batch.codes(name)) == ("create", [WARNED[name][1]])


def test_paths_mean_the_same_in_the_staged_home(batch):
    home = batch.staged("references")
    assert load(home / "config.toml") == {
        "model_instructions_file": "notes/base.md",
        "experimental_compact_prompt_file": f"{batch.box.home}/references/compact.md",
        "agents": {"scout": {"config_file": "roles/scout.toml"}},
        "log_dir": f"{home}/log",
    }
    assert [name for name in sorted(tree(home)) if "/" in name] == [
        "notes/base.md",
        "roles/scout.toml",
    ]


@each(KEYS)
def test_provider_gets_its_own_key_and_the_session_no_chatgpt_login(batch, name):
    [request] = [one for one in batch.requests if one["path"] == f"/{name}/v1/models"]
    assert request["headers"]["authorization"] == f"Bearer {KEYS[name][2]}"
    assert tree(batch.staged(name)).keys() == {"config.toml", "models.json"}


@each(SELF_SERVED)
def test_provider_whose_key_only_codex_can_get_still_applies(batch, name):
    assert batch.actions[name] == "create"
    assert ("auth.json" in tree(batch.staged(name))) == (name == "by-login")


def test_key_is_passed_at_launch_and_kept_out_of_shell_snapshots(batch):
    assert batch.environment("saved")["ACME_KEY"] == "from-secrets"
    assert load(batch.staged("saved") / "config.toml")["features"] == {
        "shell_snapshot": False,
        "daemon_auto_start": False,
    }


def test_broken_reference_does_not_fall_back_on_the_exported_key(batch):
    assert "ABSENT" in line_at(batch.blocked("no-fallback", "MJ301"))


def test_login_profile_refuses_a_provider_that_bills_a_key(batch):
    assert line_at(batch.blocked("wants-login", "MJ302")) == 'model_provider = "acme"'


@each(BUILT_IN)
def test_built_in_provider_needs_no_table_catalog_or_login(batch, name):
    assert tree(batch.staged(name)) == {"config.toml": f'model_provider = "{name}"'.encode()}
    assert batch.codes(name) == []


def test_bedrock_session_gets_aws_variables_and_no_openai_key(batch):
    seen = batch.environment("amazon-bedrock", env={"AWS_PROFILE": "dev", "OPENAI_API_KEY": "k"})
    assert (seen["AWS_REGION"], seen["AWS_PROFILE"]) == ("eu-west-1", "dev")
    assert "OPENAI_API_KEY" not in seen
