"""Rows for inputs of unusual shapes: a first apply, a plan with nothing to do, and one edit."""

import random
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.commands import PLAN, edits, first_applies, take_turns
from benchmarks.result import compare
from benchmarks.scene import Shell, seed_skills
from tests.support.provider import Provider
from tests.support.sandbox import write


def _tiny(home, files):
    seed_skills(home, 1)
    for number in range(files - 1):
        write(home / f"skills/skill-0/data/{number // 1000}/{number}", str(number))


def _huge(home, files):
    seed_skills(home, 1)
    for number in range(files):
        # In pieces, because a child's peak memory starts from this process's.
        with (home / f"skills/skill-0/{number}.bin").open("wb") as file:
            file.writelines(map(random.Random(number).randbytes, [1_000_000] * 50))


def _deep(home, files):
    seed_skills(home, 1)
    for number in range(files - 1):
        branch, depth = divmod(number, 40)
        write(home / f"skills/skill-0/{branch}/{'d/' * depth}note.md", f"Note {number}.")


def _tree(what, size, bench):
    scene = bench.scene(*size)
    yield from compare(f"{what}: first apply", first_applies(bench, scene))
    yield from compare(f"{what}: plan", take_turns(bench, scene, PLAN))
    yield from compare(f"{what}: one edit", edits(bench, scene))


def claude_state(bench):
    shell = Shell(root := Path(tempfile.mkdtemp(dir=bench.root)))
    history = [{"display": f"Prompt {number}. " * 8, "pastedContents": {}} for number in range(19)]
    project = {"allowedTools": [], "hasTrustDialogAccepted": True, "history": history}
    write(root / ".claude.json", {"projects": {f"/src/{n}": project for n in range(2000)}})
    (root / ".claude").mkdir()
    profile = 'kind = "claude"\nhome = "~/.claude"'
    yield from _settings(bench, shell, "A .claude.json of 5 MB, 10 sessions", profile)


def catalog(bench):
    shell = Shell(Path(tempfile.mkdtemp(dir=bench.root)))
    with Provider() as provider:
        provider.models["data"] = [{"id": f"model-{n}", "object": "model"} for n in range(1000)]
        shell.env["KEY"] = "made-up"
        profile = f"""kind = "codex"
            settings.model_provider = "x"
            [profiles.p.settings.model_providers]
            x = {{ name = "x", base_url = "{provider.url}", env_key = "KEY" }}"""
        yield from _settings(bench, shell, "A catalog of 1,000 models, 10 sessions", profile)


def _settings(bench, shell, what, profile):
    """No peer merges settings, so mj stands alone."""
    config = f'[sessions.s]\nprofile = "p"\ncount = 9\n[profiles.p]\n{profile}\n'
    runs = {"first apply": [], "plan": [], "one edit": []}
    for number in range(bench.repeat):
        shell.env["MJ_DATA_DIR"] = str(shell.out / str(number))
        write(shell.root / "config.toml", config)
        runs["first apply"].append(shell.run("mj apply"))
        runs["plan"].append(shell.run("mj plan"))
        write(shell.root / "config.toml", f'{config}[mcp_servers.db]\ncommand = "db-mcp"\n')
        runs["one edit"].append(shell.run("mj apply"))
    for work, times in runs.items():
        yield from compare(f"{what}: {work}", {"mj": times})


ROWS = {
    "tiny": partial(_tree, "10,000 tiny files, 3 sessions", (1, 3, 10_000, _tiny)),
    "huge": partial(_tree, "3 files of 50 MB, 5 sessions", (1, 5, 3, _huge)),
    "deep": partial(_tree, "400 files 40 folders deep, 20 sessions", (1, 20, 400, _deep)),
    "profiles": partial(_tree, "100 profiles of 200 files", (100, 1, 200)),
    "claude-state": claude_state,
    "catalog": catalog,
}
