"""Rows for a config in git, beside rulesync and ruler on the same instructions and skills."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import tomlkit

from benchmarks.result import compare
from benchmarks.scene import SKILL, TOOLS, Shell, seed_skills

# From mj's kinds to rulesync's targets.
KINDS = {"codex": "codexcli", "claude": "claudecode", "opencode": "opencode"}
DOCTOR, PLAN = "mj doctor --ci --strict -c config", "mj plan --check -c config"
LAUNCH = "mj run -c config codex"
RULESYNC, RULER = "rulesync generate --check", "ruler apply --dry-run"
TYPER = 'python -c "import typer"'


def doctor(bench):
    for files, must in ((50, 0.4), (500, None), (5000, None)):
        shell = _repositories(bench, files)
        shell.run("cd rules && rulesync generate")
        if len(list(shell.root.glob("rules/.*/skills/**/*.md"))) < files * (1 + len(KINDS)):
            sys.exit("rulesync did not give every target the skills")
        what = f"`mj doctor --ci`, 3 profiles, {files:,} skill files"
        yield from compare(what, _in_turn(bench, shell, DOCTOR, RULESYNC), {RULESYNC: (must,)})


def review(bench):
    shell = _repositories(bench, 500)
    (shell.root / "config/shared/skills/skill-0/references/1.md").write_text("Edited.\n")
    for command in ("mj diff HEAD", "mj explain codex"):
        runs = _in_turn(bench, shell, f"{command} -c config")
        yield from compare(f"`{command}`, 3 profiles, 500 skill files", runs)


def _repositories(bench, files):
    shell = Shell(root := Path(tempfile.mkdtemp(dir=bench.root)))
    for name, program in {"git": shutil.which("git"), "node": TOOLS / "node"}.items():
        (root / "bin" / name).symlink_to(program)
    seed_skills(root / "config/shared", files)
    (root / "config/config.toml").write_text(
        "".join(f'[profiles.{kind}]\nkind = "{kind}"\nfiles = "shared"\n' for kind in KINDS)
    )
    commit = "git -c user.name=bench -c user.email=bench@example.test commit -qm Seed"
    shell.run(f"cd config && git init -q && git add -A && {commit}")
    shutil.copytree(root / "config/shared", root / "rules/.rulesync")
    settings = {"targets": list(KINDS.values()), "features": ["skills"]}
    (root / "rules/rulesync.jsonc").write_text(json.dumps(settings))
    return shell


def declared(bench):
    """The same instructions, servers and skills, in each tool's own terms."""
    shell = _repositories(bench, 50)
    config, rules = shell.root / "config", shell.root / "rules"
    text = "Work as the payments team does.\n" * 40
    (config / "house.md.j2").write_text(text.replace("payments", "{{ vars.team }}"))
    servers = {
        "db": {"command": "db-mcp", "args": ["-r"]},
        "web": {"url": "https://mcp.example.test"},
    }
    tables = {
        "vars": {"team": "payments"},
        "profiles": {kind: {"kind": kind} for kind in KINDS},
        "instructions": {"house": {"path": "house.md.j2"}},
        "skills": {"team": {"path": "shared/skills"}},
        "mcp_servers": servers,
    }
    (config / "config.toml").write_text(tomlkit.dumps(tables))
    (rules / ".rulesync/rules").mkdir()
    (rules / ".rulesync/rules/house.md").write_text(f'---\nroot: true\ntargets: ["*"]\n---\n{text}')
    (rules / ".rulesync/mcp.json").write_text(json.dumps({"mcpServers": servers}))
    settings = {"targets": list(KINDS.values()), "features": ["rules", "mcp", "skills"]}
    (rules / "rulesync.jsonc").write_text(json.dumps(settings))
    shutil.copytree(config / "shared", ruler := shell.root / "ruler/.ruler")
    (ruler / "AGENTS.md").write_text(text)
    (ruler / "ruler.toml").write_text(
        tomlkit.dumps({"default_agents": [*KINDS], "mcp_servers": servers})
    )
    shell.run(
        "mj apply --yes -c config && (cd rules && rulesync generate) && cd ruler && ruler apply"
    )
    if not (shell.root / "ruler/.claude" / SKILL).exists():
        sys.exit("ruler did not give Claude Code the skills")

    # The plan and the launch lie close together, so they take more runs to tell apart.
    runs = _in_turn(bench, shell, PLAN, RULESYNC, RULER, LAUNCH, TYPER, times=5)
    launches, typer = runs.pop(LAUNCH), runs.pop(TYPER)
    what = "Plan with nothing to do, 3 profiles with a template, 2 servers and 50 skill files"
    yield from compare(what, runs, {RULESYNC: (0.4,), RULER: (None, 1 / 2)})
    runs = {LAUNCH: launches, "mj plan": runs[PLAN], TYPER: typer}
    what = "What `mj run` adds before the harness starts, with that config"
    yield from compare(what, runs, {"mj plan": (1,), TYPER: (None, 2)})


def _in_turn(bench, shell, *commands, times=1):
    runs = {command: [] for command in commands}
    for _ in range(bench.repeat * times):
        for command, earlier in runs.items():
            earlier.append(shell.launch(command) if command == LAUNCH else shell.run(command))
    return runs
