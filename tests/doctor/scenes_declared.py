"""The scenes of declarations, pins and policy."""

import signal
import subprocess

from tests.declared.support import Repo, home, profiles, signing_key, skill
from tests.doctor.scenes import run, scene
from tests.support.batch import fill
from tests.support.live import until
from tests.support.paths import MJ
from tests.support.sandbox import write

# So that commits have the same ids at every run.
DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z")


@scene("701 702 703 704 705 707")
def declarations(box):
    fill(
        box.repo,
        {"a/x/SKILL.md": skill("x"), "b/x/SKILL.md": skill("x"), "a.j2": "{{ vars.team }}"},
    )
    scoped = 'profiles = ["codex"]\n'
    box.config(f"""{profiles("codex", "dsh")}
        [instructions.a]\npath = "a.j2"\n{scoped}
        [mcp_servers.needed]\ncommand = "x"
        [mcp_servers.wanted]\ncommand = "x"\noptional = true
        [skills.a]\npath = "a"\n{scoped}
        [skills.b]\npath = "b"\n{scoped}
        [skills.c]\ngit = "https://git.example.test/skills"\n{scoped}
        [policy]\nmcp_servers = ["wanted"]
    """)
    yield run(box, "doctor", "--ci")
    box.config(f"""vars.team = "a"\n{profiles("codex")}
        [instructions.a]\npath = "a.j2"
        [mcp_servers.wanted]\ncommand = "x"\noptional = true
        [skills.a]\npath = "a"
        [policy]\nmcp_servers = ["wanted"]
    """)
    yield run(box, "doctor", "--ci")


@scene("706")
def unavailable_pin(box):
    box.config(profiles("codex") + '[skills.a]\ngit = "../upstream"')
    yield run(box, "lock")
    Repo(box, "upstream").commit({"SKILL.md": skill("a")})
    yield run(box, "lock")


@scene("708")
def unsigned(box):
    key, public = signing_key(box, "key")
    write(box.home / "signers", f"test@example.test {public}\n")
    files = {"config.toml": profiles("codex"), ".gitignore": "config.local.toml\n"}
    (repo := Repo(box, "repo")).commit(files, env=DATES)
    write(box.repo / "config.local.toml", 'git.allowed_signers = "~/signers"')
    yield run(box, "plan")
    repo.commit(key=key)
    yield run(box, "plan")


@scene("709")
def outage(box):
    (origin := Repo(box, "origin")).commit({"config.toml": profiles("codex")}, env=DATES)
    box.run("git", "clone", "-q", origin.path, box.repo)
    away = origin.path.rename(box.root / "away")
    command = [MJ, "watch", "--git", "--interval", "0.3"]
    with subprocess.Popen(command, env=box.env, stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: "MJ709" in run(box, "status").stderr)
            failing = run(box, "status")
            away.rename(origin.path)
            until(lambda: "MJ709" not in run(box, "status").stderr)
        finally:
            process.send_signal(signal.SIGTERM)
    yield failing
    yield run(box, "status")


@scene("710")
def not_adopted(box):
    box.config(profiles("codex"))
    box.apply()
    for added in ('projects."/src".trust_level = "trusted"', 'personality = "friendly"'):
        write(home(box, "codex") / "config.toml", added)
        yield run(box, "adopt", "codex", "--yes")
