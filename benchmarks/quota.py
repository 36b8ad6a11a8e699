"""The row that times `mj quota`, against loopback services that take their time."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.result import Result
from benchmarks.scene import Shell, login, seed_skills
from tests.support.provider import Provider
from tests.support.quota import PATHS, reply

PROFILES = 20
SLOWEST_MS = 2000


def quota(bench):
    shell = Shell(Path(tempfile.mkdtemp(dir=bench.root)))

    def answer(request):
        number = int(request["path"].split("/")[1])
        time.sleep(SLOWEST_MS / 1000 * number / PROFILES)
        return 200, reply("codex", number)

    with Provider() as provider:
        provider.routes[PATHS["codex"]] = answer
        config = ""
        for number in range(1, PROFILES + 1):
            seed_skills(home := shell.root / f"p{number}", 50)
            (home / "auth.json").write_text(login(number))
            config += f'[profiles.p{number}]\nkind = "codex"\nhome = "p{number}"\n'
            config += f'settings.chatgpt_base_url = "{provider.url}/{number}/backend-api"\n'
        (shell.root / "config.toml").write_text(config)
        shell.run("mj apply")
        pairs = [
            (
                shell.run("mj quota --refresh --json > all.json"),
                shell.run(f"mj quota --refresh p{PROFILES}"),
            )
            for _ in range(bench.repeat)
        ]
    rows = json.loads((shell.root / "all.json").read_text())["profiles"]
    if [100 - row["remaining_percent"] for row in rows] != list(range(1, PROFILES + 1)):
        sys.exit("`mj quota` did not read every profile")
    together, alone = zip(*pairs, strict=True)
    yield Result(
        f"Quota of {PROFILES} profiles, whose services take 100 to {SLOWEST_MS:,} ms",
        median(run.ms for run in together),
        peak_mb=max(run.peak_mb for run in together),
        beside=("mj quota SLOWEST", median(run.ms for run in alone)),
    )
