"""Rows for a config in git: `mj doctor --ci` beside rulesync on the same skills, and `mj diff`."""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import tomlkit

from benchmarks.result import Result
from benchmarks.scene import TOOLS, Shell, seed_skills

# From mj's kinds to rulesync's targets.
KINDS = {"codex": "codexcli", "claude": "claudecode", "opencode": "opencode"}
DOCTOR, CHECK = "mj doctor --ci --strict -c config", "cd rules && rulesync generate --check"


def doctor(bench):
    for files, target in ((50, 0.4), (500, None), (5000, None)):
        shell = _repositories(bench, files)
        shell.run("cd rules && rulesync generate")
        if len(list(shell.root.glob("rules/.*/skills/**/*.md"))) < files * (1 + len(KINDS)):
            sys.exit("rulesync did not give every target the skills")
        what = f"`mj doctor --ci`, 3 profiles, {files:,} skill files"
        yield _beside_rulesync(bench, shell, what, DOCTOR, target)


def review(bench):
    shell = _repositories(bench, 500)
    (shell.root / "config/shared/skills/skill-0/references/1.md").write_text("Edited.\n")
    for command in ("mj diff HEAD", "mj explain codex"):
        runs = [shell.run(f"{command} -c config") for _ in range(bench.repeat)]
        what = f"`{command}`, 3 profiles, 500 skill files"
        yield Result(what, median(run.ms for run in runs), peak_mb=max(r.peak_mb for r in runs))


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
    shell.run("mj apply --yes -c config && cd rules && rulesync generate")
    what = "Plan with nothing to do, 3 profiles with a template, 2 servers and 50 skill files"
    yield _beside_rulesync(bench, shell, what, "mj plan --check -c config", 0.4)


def _beside_rulesync(bench, shell, what, command, target):
    runs = [(shell.run(command), shell.run(CHECK)) for _ in range(bench.repeat)]
    return Result(
        what,
        median(ours.ms for ours, _ in runs),
        peak_mb=max(ours.peak_mb for ours, _ in runs),
        beside=("rulesync generate --check", median(theirs.ms for _, theirs in runs)),
        target=target,
    )
