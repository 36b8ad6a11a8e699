"""Each harness with a minimal home that talks to the mock, run directly or through mj."""

import json
import re
import subprocess
import tomllib

import pytest
import tomlkit
from deepmerge import always_merger

from tests.support.paths import TOOLS
from tests.support.provider import REPLY, responses_reply
from tests.support.sandbox import write

PROGRAMS = ("codex", "claude", "opencode", "kimi", "node", "codex-acp", "claude-agent-acp")
KEY = "made-up-key-4f9c1d7e"
BOM = "\ufeff"

only_staged = pytest.mark.parametrize("staged", [True], ids=["staged"])


def install_real_harnesses(box, provider, compile_cache):
    """Put the real programs on the sandbox's PATH, with their own calls home turned off."""
    for name in PROGRAMS:
        (box.bin / name).symlink_to(TOOLS / name)
    box.env |= {
        "AWS_EC2_METADATA_DISABLED": "true",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{provider.url}/oauth/token",
        "DISABLE_AUTOUPDATER": "1",
        "DO_NOT_TRACK": "1",
        "KIMI_CODE_NO_AUTO_UPDATE": "1",
        "KIMI_DISABLE_TELEMETRY": "1",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        # Compiling is much of a run that lasts one turn.
        "NODE_COMPILE_CACHE": str(compile_cache),
        "BUN_JSC_useDFGJIT": "0",
    }


def skill(name):
    """A skill, agent or command file that shows as `mark-<name>` in a request."""
    return f"---\nname: mark-{name}\ndescription: For tests.\n---\nDo it.\n"


def windows(text):
    return (BOM + text.replace("\n", "\r\n")).encode()


class Turn:
    """The last model request of a run."""

    def __init__(self, request, done):
        self.done = done
        self.path = request["path"]
        self.body = request["body"]
        self.model = self.body["model"]
        self.text = json.dumps(self.body)
        self.marks = set(re.findall(r"mark-([a-z]+)", self.text))
        headers = request["headers"]
        self.keys = [
            headers[name].removeprefix("Bearer ")
            for name in ("authorization", "x-api-key")
            if name in headers
        ]


class Agent:
    """The profile `work`, whose home is the harness's conventional one."""

    def __init__(self, box, provider, staged):
        self.box = box
        self.provider = provider
        self.staged = staged
        self.home = box.home / self.folder
        self.home.mkdir(parents=True)
        self.profile = {"kind": self.kind, "home": str(self.home)}
        self.configure()

    def files(self, files):
        """Write files, named relative to the home or, with `~/`, to the user's."""
        for name, content in files.items():
            write(self.box.home / name[2:] if name.startswith("~/") else self.home / name, content)

    def link(self, name, target):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).symlink_to(target)

    def direct(self, *args, **options):
        return self.box.run(self.box.bin / self.kind, *args, **options)

    def declare(self):
        self.box.config(tomlkit.dumps({"profiles": {"work": self.profile}}))

    def run(self, *args, **options):
        """Run the harness. A staged run must leave its source alone and cause no drift."""
        if not self.staged:
            return self.direct(*args, **options)
        self.declare()
        before = self._contents()
        self.box.apply()
        done = self.box.mj("run", "work", "--", *args, **options)
        assert self._contents() == before
        self.box.mj("plan", "--check")
        return done

    def turn(self, *args):
        self.provider.requests.clear()
        done = self.run(*self.prompt, *args)
        assert REPLY in done.stdout, done
        return Turn(self.model_requests()[-1], done)

    def model_requests(self):
        return [r for r in self.provider.requests if r["body"] and "model" in r["body"]]

    def _contents(self):
        paths = [*self.home.rglob("*"), self.box.home / ".claude.json"]
        return {p: p.read_bytes() for p in paths if p.is_file() and p.suffix != ".lock"}


class Codex(Agent):
    kind = "codex"
    folder = ".codex"
    prompt = ("exec", "--skip-git-repo-check", "hi")

    def configure(self, extra="", custom_provider=True):
        settings = {
            "check_for_update_on_startup": False,
            "chatgpt_base_url": f"{self.provider.url}/backend-api",
            "features": {"plugins": False, "apps": False},
            "analytics": {"enabled": False},
        }
        if custom_provider:
            self.box.env["MOCK_KEY"] = KEY
            mock = {
                "name": "Mock",
                "base_url": f"{self.provider.url}/v1",
                "env_key": "MOCK_KEY",
                "wire_api": "responses",
                "request_max_retries": 0,
                "stream_max_retries": 0,
            }
            settings |= {
                "model": "mock-model",
                "model_provider": "mock",
                "model_providers": {"mock": mock},
            }
        always_merger.merge(settings, tomllib.loads(extra))
        self.files({"config.toml": tomlkit.dumps(settings)})

    def model_requests(self):
        """Leaves out what Codex asks by itself, such as to consolidate memories."""
        return [r for r in super().model_requests() if '"text": "hi"' in json.dumps(r["body"])]

    def layer(self, base, overlay):
        """Select a profile file: by `-p` in the original home, by `codex_profile` when staged."""
        self.configure(base)
        self.files({"alt.config.toml": overlay})
        self.profile["codex_profile"] = "alt"

    def direct(self, *args, **options):
        name = self.profile.get("codex_profile")
        return super().direct(*(["-p", name] if name else []), *args, **options)

    def will_call(self, **arguments):
        """Have the model's first reply run a shell command."""
        call = {"type": "function_call", "call_id": "call_1", "name": "exec_command"}
        replies = iter([responses_reply(call | {"arguments": json.dumps(arguments)})])
        self.provider.routes["/responses"] = lambda request: next(replies, None)

    def hook_hashes(self):
        """What Codex would record if the user trusted each hook of the original home."""
        client = {"clientInfo": {"name": "test", "version": "1"}}
        with subprocess.Popen(
            [self.box.bin / "codex", "app-server"],
            env=self.box.env,
            cwd=self.box.cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as server:
            for method, params in (("initialize", client), ("hooks/list", {})):
                call = {"id": method, "method": method, "params": params}
                print(json.dumps(call), file=server.stdin, flush=True)
                reply = next(m for m in map(json.loads, server.stdout) if m.get("id") == method)
        return [hook["currentHash"] for hook in reply["result"]["data"][0]["hooks"]]


class Claude(Agent):
    kind = "claude"
    folder = ".claude"
    prompt = ("-p", "hi")

    def configure(self, **settings):
        self.box.env["ANTHROPIC_BASE_URL"] = self.provider.url
        login = {
            "accessToken": KEY,
            "refreshToken": "made-up-refresh",
            "expiresAt": 4102444800000,
            "scopes": ["user:inference"],
        }
        self.files({".credentials.json": {"claudeAiOauth": login}, "settings.json": settings})

    def loaded(self):
        """Claude's own report of its skills, agents, commands, plugins and servers."""
        done = self.turn("--output-format", "stream-json", "--verbose").done
        events = map(json.loads, done.stdout.splitlines())
        return next(event for event in events if event.get("subtype") == "init")


class OpenCode(Agent):
    kind = "opencode"
    folder = ".config/opencode"
    prompt = ("run", "--standalone", "hi")

    def configure(self, **settings):
        self.box.env["MOCK_KEY"] = KEY
        mock = {
            "npm": "@ai-sdk/openai-compatible",
            "env": ["MOCK_KEY"],
            "options": {"baseURL": f"{self.provider.url}/v1"},
            "models": {"mock-model": {}, "mock-flash": {}},
        }
        defaults = {"autoupdate": False, "model": "mock/mock-model", "provider": {"mock": mock}}
        self.files({"opencode.json": defaults | settings})

    def model_requests(self):
        """Leaves out the request for a title, which has no tools and races with the turn."""
        return [r for r in super().model_requests() if r["body"].get("tools")]


class Kimi(Agent):
    kind = "kimi"
    folder = ".kimi-code"
    prompt = ("-p", "hi")

    def configure(self):
        mock = {"type": "openai", "base_url": f"{self.provider.url}/v1", "api_key": KEY}
        model = {"provider": "mock", "model": "mock-model", "max_context_size": 128000}
        settings = {
            "default_model": "m",
            "telemetry": False,
            "providers": {"mock": mock},
            "models": {"m": model},
        }
        self.files({"config.toml": tomlkit.dumps(settings)})
