"""For every rule, a machine that breaks it and the same machine put right.

A scene yields the result of a command twice: first with its faults, then without them. The
modules named scenes_*.py add more.
"""

import json
import shutil
import signal
import subprocess

from tests.doctor.support import BOM, TOKEN, custom, git, install, sign_in, skill
from tests.support.batch import Batch, fill
from tests.support.live import read, until
from tests.support.paths import MJ
from tests.support.provider import Provider
from tests.support.sandbox import write

SCENES = {}
ONE = '[profiles.work]\nkind = "codex"\nhome = "~/work"\n'


def scene(codes):
    def register(function):
        SCENES.update({f"MJ{code}": function for code in codes.split()})
        return function

    return register


def run(box, *args, **options):
    return box.mj(*args, status=None, **options)


def one_profile(box, *, applied=False):
    box.config(ONE)
    sign_in(box.home / "work", 0)
    install(box, "codex")
    if applied:
        box.apply()
    return box.data / "default/homes/work/codex"


def both_ways(box, build):
    """`build` gets a function that picks the first of two values, and then one for the second."""
    for pick in (lambda wrong, right: wrong, lambda wrong, right: right):
        for folder in (box.repo, box.home):
            shutil.rmtree(folder)
            folder.mkdir()
        yield build(Batch(box), pick)


@scene("102 103 104 105 106 107 110 111 201 202 203 204 206 207 208 209 210")
@scene("303 312 313 314 315 509")
def repository(box):
    def build(batch, pick):
        def add(name, files, table="", kind="codex"):
            fill(box.repo / name, files)
            batch.declare(f'[profiles.{name}]\nkind = "{kind}"\nfiles = "{name}"\n{table}')

        add("syntax", {"settings.json": pick('{"model": "opus",}', "{}")}, kind="claude")
        add("key", {"AGENTS.md": ""}, pick("enabeld = true", "enabled = true"))
        add("value", {"AGENTS.md": ""}, pick('optional = "yes"', "optional = true"))
        add("aws", {"AGENTS.md": ""}, pick('aws.role_arn = "arn:aws:iam::123456789012:role/a"', ""))
        add("deep", {"config.toml": f"deep = {'[' * pick(120, 2)}{']' * pick(120, 2)}"})
        add("folder", {pick("config.toml/x", "config.toml"): ""})
        add("named", {"config.toml": 'model_instructions_file = "a.md"', pick("b.md", "a.md"): "a"})
        add("link", {"skills/a/SKILL.md": skill("a")})
        (box.repo / "link/skills/a/more").symlink_to(pick("nothing", "SKILL.md"))
        add("wire", custom(more=f'wire_api = "{pick("chat", "responses")}"'))
        add("legacy", {"config.toml": pick("[profiles.fast]\n", "")})
        add("bare", {"skills/a/SKILL.md": pick("Steps.\n", skill("a"))})
        add("twice", {"skills/a/SKILL.md": skill("a"), "skills/b/SKILL.md": skill(pick("a", "b"))})
        add("mark", {"skills/a/SKILL.md": pick(BOM, b"") + skill("a").encode()})
        add("keyless", custom(key=pick("", 'env_key = "KEY"')))
        password = pick('"open sesame"', '{ from_env = "DB_PASSWORD" }')
        add("plain", {"AGENTS.md": ""}, f"environment.DB_PASSWORD = {password}")
        add("leak", {"AGENTS.md": f"Use the key {pick(TOKEN, 'in $KEY')}.\n"})
        fill(box.repo, {"home/AGENTS.md": "", "secrets.toml": ""})
        write(box.repo / ".gitignore", pick("", "secrets.toml\nauth.json\n"))
        batch.declare(f"""
            [profiles.inside]
            kind = "codex"
            home = "home"
            [profiles.gone]
            kind = "codex"
            home = "{pick("hoem", "home")}"
            [sessions.nameless]
            {pick("count = 1", 'profile = "key"')}
            [sessions.typo]
            profile = "{pick("insid", "inside")}"
            [sessions.{pick("Inside", "second")}]
            profile = "inside"
            [sessions.far]
            profile = "inside"
            target = "{pick("docker", "localhost")}"
        """)
        git(box, "init")
        return run(box, "doctor", "--ci", "--strict")

    return both_ways(box, build)


@scene("001 205 211 212 301 302 304 305 310 316 317 401 403 404 405 512")
def machine(box):
    def build(batch, pick):
        def signed_in(name, table="", home=None, token=None, mode=0o600):
            sign_in(batch.add(name, "codex", table, home), token or name, mode)

        install(box, "codex", "dsh-acp", *pick([], ["claude"]))
        git(box, "init")
        signed_in("off", pick("enabled = false", ""))
        batch.declare(f'[profiles.loop]\nkind = "codex"\nhome = "{pick(box.root, "~/off/codex")}"')
        fill(box.home / pick(".agents", "off/codex"), {"skills/a/SKILL.md": skill("a")})
        batch.declare(f'[profiles.dsh]\nkind = "dsh"\nhome = "{pick("~/.dsh", "~/off")}"')
        signed_in("unset", f'environment.TRACKER = {{ from_env = "{pick("TRACKER", "KEY")}" }}')
        helper = pick({"apiKeyHelper": "print-key"}, {})
        payer = batch.add("payer", "claude", home={"settings.json": helper})
        write(payer / ".credentials.json", {"claudeAiOauth": {"accessToken": "made-up"}}, 0o600)
        signed_in("loose", mode=pick(0o644, 0o600))
        signed_in("account", f'account = "{pick("home", "work")}@example.test"')
        store = f'cli_auth_credentials_store = "{pick("keyring", "file")}"'
        signed_in("keyring", home={"config.toml": store})
        signed_in("out")
        (box.home / pick("out/codex/auth.json", "nothing")).unlink(missing_ok=True)
        signed_in("first")
        signed_in("second", token=pick("first", "second"))
        batch.add("down", "codex", home=custom(provider.url + pick("/down", "")))
        reviewer = f'guardian_review_model = "{pick("mock-flesh", "mock-flash")}"'
        batch.add("reviewer", "codex", reviewer, custom(provider.url))
        batch.add("default", "codex", home=custom(provider.url, pick("mock-modle", "mock-model")))
        batch.add("many", "codex", pick("", 'models = ["m0"]'), custom(f"{provider.url}/big", "m0"))
        return run(box, "doctor", "--strict", env={"KEY": "made-up", "DEEPSEEK_API_KEY": "made-up"})

    with Provider() as provider:
        provider.routes["/down/v1/models"] = lambda _: (401, {})
        many = {"data": [{"id": f"m{number}"} for number in range(51)]}
        provider.routes["/big/v1/models"] = lambda _: (200, many)
        yield from both_ways(box, build)


@scene("306 308 402 510 514")
def sessions(box):
    batch = Batch(box)
    install(box, "codex")
    box.env["KEY"] = "made-up"
    with Provider() as provider:
        for name in ("conflict", "logout", "moved", "edited"):
            sign_in(batch.add(name, "codex", home={"AGENTS.md": "Be brief.\n"}), name)
        batch.add("cached", "codex", home=custom(provider.url))
        batch.apply(status=0)
        healthy = run(box, "doctor", "--strict", "--refresh")
        sign_in(batch.staged("conflict"), "other", workspace="workspace-2")
        (batch.staged("logout") / "auth.json").unlink()
        batch.staged("moved").rename(box.root / "moved")
        batch.staged("moved").symlink_to(box.root / "moved")
        write(batch.staged("edited") / "AGENTS.md", "Go on at length.\n")
        provider.routes["/models"] = lambda _: (401, {})
        yield from (run(box, "doctor", "--refresh"), healthy)


@scene("101")
def no_config(box):
    yield run(box, "doctor", "--ci")
    box.config(ONE)
    yield run(box, "doctor", "--ci")


@scene("108")
def no_profiles(box):
    for text in (ONE + "enabled = false", ONE):
        box.config(text)
        yield run(box, "doctor", "--ci")


@scene("109")
def version(box):
    for required in (">=999", ">=0"):
        box.config(f'requires_mj = "{required}"\n{ONE}')
        yield run(box, "doctor", "--ci")


@scene("307")
def login_in_git(box):
    sign_in(one_profile(box, applied=True), 1)
    git(box, "init", box.home / "work")
    for ignored in ("", "auth.json*"):
        write(box.home / "work/.gitignore", ignored)
        yield run(box, "apply", "--yes")


@scene("309")
def renewal(box):
    one_profile(box)
    with Provider() as issuer:
        env = {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{issuer.url}/token"}
        fresh = {"access_token": "made-up-access", "refresh_token": "made-up-next"}
        for token, reply in (("a", (400, {"error": "invalid_grant"})), ("b", (200, fresh))):
            issuer.routes["/token"] = lambda _, reply=reply: reply
            tokens = {"access_token": token, "refresh_token": token}
            login = {"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
            write(box.home / "work/auth.json", login, 0o600)
            yield run(box, "exec", "work", "--", "true", env=env)


@scene("311")
def set_aside(box):
    sign_in(one_profile(box, applied=True), "other", workspace="workspace-2")
    for _ in range(2):
        yield run(box, "login", "--keep", "home", "work")


@scene("501")
def second_clone(box):
    one_profile(box, applied=True)
    clone = write(box.root / "clone/config.toml", ONE)
    for options in ([], ["--move"]):
        yield run(box, "apply", "--yes", "-c", clone, *options)


@scene("502")
def stale_plan(box):
    one_profile(box)
    source = write(box.home / "work/AGENTS.md", "planned")
    box.mj("plan", "--out", "saved.json")
    for text in ("changed since", "planned"):
        write(source, text)
        yield run(box, "apply", "--yes", "--plan", "saved.json")


@scene("503")
def nowhere_to_write(box):
    one_profile(box)
    for path in ("missing/saved.json", "saved.json"):
        yield run(box, "plan", "--out", path)


@scene("504")
def damaged_state(box):
    one_profile(box)
    database = write(box.data / "default/mj.sqlite3", "not a database" * 100)
    yield run(box, "doctor")
    database.unlink()
    yield run(box, "doctor")


@scene("505")
def no_terminal(box):
    one_profile(box)
    for options in ([], ["--yes"]):
        yield run(box, "apply", *options)


@scene("506")
def no_program(box):
    one_profile(box)
    for program in ("no-such-program", "true"):
        yield run(box, "exec", "work", "--", program)


@scene("507")
def busy(box):
    one_profile(box)
    yield run(box, "exec", "work", "--", MJ, "gc", "--all", "--yes")
    yield run(box, "gc", "--all", "--yes")


@scene("508")
def disabled(box):
    one_profile(box)
    for text in (ONE + "enabled = false", ONE):
        box.config(text)
        yield run(box, "run", "work")


@scene("511")
def polling(box):
    staged, log = one_profile(box), box.root / "log"
    failing = "def watch(*paths, **options):\n    raise OSError(28, 'watch limit reached')"
    broken = write(box.root / "broken/watchfiles.py", failing).parent
    for env in ({"PYTHONPATH": str(broken)}, {}):
        with log.open("w") as out:
            process = subprocess.Popen([MJ, "watch"], env=box.env | env, stdout=out, stderr=out)
        try:
            for text in ("first", "second", "third"):
                write(box.home / "work/AGENTS.md", text)
                until(lambda text=text: read(staged / "AGENTS.md") == text)
        finally:
            process.send_signal(signal.SIGTERM)
        yield subprocess.CompletedProcess([], process.wait(30), read(log), "")


@scene("513")
def diverged(box):
    staged = one_profile(box, applied=True)
    write(box.home / "work/sessions/a.jsonl", json.dumps("here") + "\n")
    for text in (json.dumps("there") + "\n", ""):
        write(staged / "sessions/a.jsonl", text)
        yield run(box, "import", "work")


@scene("515")
def no_repository(box):
    one_profile(box)
    yield run(box, "diff", "HEAD")
    git(box, "init")
    git(box, "add", ".")
    git(box, "-c", "user.name=work", "-c", "user.email=work@example.test", "commit", "-m", "First")
    yield run(box, "diff", "HEAD")
