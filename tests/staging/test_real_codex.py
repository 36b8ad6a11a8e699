import contextlib
import json
import time
from stat import S_ISREG

import pytest

from tests.support.agents import KEY, only_staged, skill, windows
from tests.support.batch import cases
from tests.support.sandbox import write

pytestmark = pytest.mark.harnesses

ROLE = 'description = "mark-role"\ndeveloper_instructions = "Review."\n'


def test_turn_has_the_key_model_instructions_and_skills(codex):
    codex.files({"AGENTS.md": "mark-house", "skills/a/SKILL.md": skill("skill")})
    turn = codex.turn()
    assert (turn.keys, turn.model, turn.marks) == ([KEY], "mock-model", {"house", "skill"})


def test_inline_token_is_sent(codex):
    config = codex.home / "config.toml"
    inline = 'experimental_bearer_token = "made-up-inline"'
    config.write_text(config.read_text().replace('env_key = "MOCK_KEY"', inline))
    assert codex.turn().keys == ["made-up-inline"]


@cases("exported", alone=False, over_the_environment=True)
def test_key_comes_from_the_homes_dotenv(codex, box, exported):
    codex.files({".env": "MOCK_KEY=made-up-dotenv\n"})
    if not exported:
        del box.env["MOCK_KEY"]
    assert codex.turn().keys == ["made-up-dotenv"]


def test_api_key_login_is_carried(codex):
    codex.configure(custom_provider=False)
    codex.files({"auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": KEY}})
    assert KEY[-5:] in codex.run("login", "status").stderr


@cases(
    ("settings", "files", "marks"),
    rules=("", {"rules/a.rules": 'prefix_rule(pattern=["mark-rule"], decision="allow")'}, {"rule"}),
    override=("", {"AGENTS.md": "mark-house", "AGENTS.override.md": "mark-over"}, {"over"}),
    empty_override=("", {"AGENTS.md": "mark-house", "AGENTS.override.md": ""}, {"house"}),
    unread_files=("", {"instructions.md": "mark-old", "prompts/a.md": "mark-prompt"}, set()),
    discovered_agent=("", {"agents/a.toml": f'name = "a"\n{ROLE}'}, {"role"}),
    declared_agent=('agents.a.config_file = "roles/a.toml"', {"roles/a.toml": ROLE}, {"role"}),
    prompt_file=('model_instructions_file = "p/base.md"', {"p/base.md": "mark-base"}, {"base"}),
    prompt_file_by_tilde=('model_instructions_file = "~/b.md"', {"~/b.md": "mark-b"}, {"b"}),
    prompt_file_beside_home=('model_instructions_file = "../b.md"', {"~/b.md": "mark-b"}, {"b"}),
    compact_prompt_file=('experimental_compact_prompt_file = "c.md"', {"c.md": "Short."}, set()),
    state_folders=('sqlite_home = "db"\nlog_dir = "logs"', {}, set()),
    unrecognised_key=('experimental_instructions_file = "gone.md"', {}, set()),
    nested_skill=("", {"skills/x/y/SKILL.md": skill("nested")}, {"nested"}),
    shared_skill=("", {"~/.agents/skills/a/SKILL.md": skill("shared")}, {"shared"}),
    hidden_skill=("", {"skills/.a/SKILL.md": skill("hidden")}, set()),
    crlf_skill=("", {"skills/a/SKILL.md": skill("a").replace("\n", "\r\n").encode()}, {"a"}),
    bom_skill=("", {"skills/a/SKILL.md": windows(skill("a"))}, set()),
    bare_skill=("", {"skills/mark-bare/SKILL.md": "No front matter."}, set()),
    memory=("features.memories = true", {"memories/memory_summary.md": "v1\nmark-m"}, {"m"}),
    plugin=(
        'features.plugins = true\nplugins."p@m".enabled = true',
        {
            "plugins/cache/m/p/1.0.0/.codex-plugin/plugin.json": {"name": "p"},
            "plugins/cache/m/p/1.0.0/skills/a/SKILL.md": skill("plugin"),
        },
        {"plugin"},
    ),
)
def test_loads(codex, settings, files, marks):
    codex.configure(settings)
    codex.files(files)
    assert codex.turn().marks == marks


def test_config_with_bom_and_crlf_loads(codex):
    codex.files({"config.toml": windows((codex.home / "config.toml").read_text())})
    assert codex.turn().model == "mock-model"


@cases(("link", "target"), one_skill=("skills/a", "a"), all_skills=("skills", ""))
def test_linked_skill_folder_loads(codex, box, link, target):
    write(box.root / "dotfiles/a/SKILL.md", skill("linked"))
    codex.link(link, box.root / "dotfiles" / target)
    assert codex.turn().marks == {"linked"}


def test_linked_skill_file_loads_only_once_staged(codex, box, staged):
    """A known difference: Codex passes over a SKILL.md that is a link, and staging follows it."""
    codex.link("skills/a/SKILL.md", write(box.root / "dotfiles/a.md", skill("linked")))
    assert codex.turn().marks == ({"linked"} if staged else set())


@cases(
    "path",
    relative="skills/off/SKILL.md",
    absolute="{home}/skills/off/SKILL.md",
    tilde="~/.codex/skills/off/SKILL.md",
    link_target="{root}/dotfiles/off/SKILL.md",
)
def test_disabled_skill_stays_disabled(codex, box, path):
    codex.link("skills/off", write(box.root / "dotfiles/off/SKILL.md", skill("off")).parent)
    codex.files({"skills/on/SKILL.md": skill("on")})
    path = path.format(home=codex.home, root=box.root)
    codex.configure(f'skills.config = [{{ path = "{path}", enabled = false }}]')
    assert codex.turn().marks == {"on"}


@cases("trusted", trusted=True, untrusted=False)
def test_hook_runs_only_if_trusted(codex, box, trusted):
    hook = {"type": "command", "command": f"touch {box.root}/ran"}
    codex.files({"hooks.json": {"hooks": {"SessionStart": [{"hooks": [hook]}]}}})
    if trusted:
        key = f"{codex.home}/hooks.json:session_start:0:0"
        codex.configure(f'hooks.state."{key}".trusted_hash = "{codex.hook_hashes()[0]}"')
    codex.turn()
    assert (box.root / "ran").exists() == trusted


def test_commands_stay_relative_to_the_working_directory(codex, box):
    codex.configure('mcp_servers.a = { command = "./serve", cwd = "tools" }')
    codex.files({"serve": "", "tools/a": ""})
    [server] = json.loads(codex.run("mcp", "list", "--json").stdout)
    assert (server["transport"]["command"], server["transport"]["cwd"]) == ("./serve", "tools")


def test_own_catalog_loads_with_the_built_in_provider(codex):
    model = json.loads(codex.direct("debug", "models", "--bundled").stdout)["models"][0]
    codex.configure('model_catalog_json = "lists/mine.json"', custom_provider=False)
    codex.files({"lists/mine.json": {"models": [model | {"slug": "mine"}]}})
    models = json.loads(codex.run("debug", "models").stdout)["models"]
    assert [model["slug"] for model in models] == ["mine"]


@only_staged
def test_staged_config_has_only_keys_that_codex_knows(codex):
    codex.run("app-server", "--strict-config", "--print-startup-config")


@only_staged
def test_project_trust_that_codex_adds_is_kept(codex, box):
    box.run("git", "init")
    codex.turn("--trust")
    codex.configure('model = "mock-flash"')
    assert codex.turn().model == "mock-flash"
    assert str(box.cwd) in (box.staged("work") / "config.toml").read_text()


def test_referenced_key_is_in_no_staged_file_during_a_turn(codex, box, provider, staged):
    """The original side shows that the search finds the key in Codex's shell snapshot."""
    if staged:
        del box.env["MOCK_KEY"]
        write(box.repo / "secrets.toml", f'MOCK = "{KEY}"', 0o600)
        codex.profile["environment"] = {"MOCK_KEY": {"from_secret": "MOCK"}}
    holders = set()

    def search_while_the_turn_waits(request):
        deadline = time.monotonic() + (2 if staged else 20)
        while not holders and time.monotonic() < deadline:
            for path in (box.data if staged else codex.home).rglob("*"):
                with contextlib.suppress(FileNotFoundError):
                    if S_ISREG(path.lstat().st_mode) and KEY.encode() in path.read_bytes():
                        holders.add(path.parent.name)
            time.sleep(0.1)

    provider.routes["/responses"] = search_while_the_turn_waits
    assert codex.turn().keys == [KEY]
    assert holders == (set() if staged else {"shell_snapshots"})
