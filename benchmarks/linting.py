"""Rows for a config in git: `mj doctor --ci` beside rulesync on the same skills, and `mj diff`."""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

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
        ours, theirs = zip(
            *((shell.run(DOCTOR), shell.run(CHECK)) for _ in range(bench.repeat)), strict=True
        )
        yield Result(
            f"`mj doctor --ci`, 3 profiles, {files:,} skill files",
            median(run.ms for run in ours),
            peak_mb=max(run.peak_mb for run in ours),
            beside=("rulesync generate --check", median(run.ms for run in theirs)),
            target=target,
        )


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
