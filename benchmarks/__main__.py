"""Times mj beside its peers, and prints a Markdown table. It needs Linux.

To add a row, write a function that yields `Result`s and enter it in ROWS.
"""

import argparse
import compileall
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import mj
from benchmarks import commands, hosts, linting, memory, quota, seats, shapes, usage, watching
from benchmarks.result import HEADER
from benchmarks.scene import PROGRAMS, TOOLS, Bench

ROWS = {
    "first-apply": commands.first_apply,
    "plan": commands.plan,
    "edit": commands.edit,
    "large-plan": commands.large_plan,
    "declared": linting.declared,
    "wide-edit": commands.wide_edit,
    "small-plan": commands.small_plan,
    **shapes.ROWS,
    "doctor": linting.doctor,
    "review": linting.review,
    "quota": quota.quota,
    "watch-rotation": watching.rotation,
    "watch-edit": watching.edit,
    "watch-idle": watching.idle,
    "memory": memory.search,
    "usage": usage.usage,
    "seats": seats.seats,
    **hosts.ROWS,
}


def output(*command):
    env = {"HOME": tempfile.gettempdir(), "PATH": f"{TOOLS}:{os.defpath}"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def version(name):
    if name == "ruler":  # Its --version does not know.
        return json.loads((PROGRAMS[name].resolve().parents[2] / "package.json").read_text())[
            "version"
        ]
    return re.search(r"[0-9]+[.][0-9.]+", output(PROGRAMS[name], "--version"))[0]


def hardware(folder):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    file_system = output("df", "--output=fstype", folder).split()[-1]
    versions = [f"{name} {version(name)}" for name in PROGRAMS]
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, {file_system}, Linux {platform.release()}, "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def show(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument("--repeat", type=int, default=3, help="runs for each median (default: 3)")
    parser.add_argument("--folder", help="where the scratch folder goes (default: $TMPDIR)")
    args = parser.parse_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)}: choose from {', '.join(ROWS)}")
    if args.repeat < 1:
        parser.error("--repeat must be at least 1")
    if missing := [str(program) for program in PROGRAMS.values() if not program.exists()]:
        sys.exit(f"{missing[0]} is missing: run `make bench`")
    # An installed mj has bytecode, and a checkout may not.
    for package in filter(Path.is_dir, Path(mj.__file__).parent.iterdir()):
        compileall.compile_dir(package, quiet=1)

    with tempfile.TemporaryDirectory(prefix="mj-bench-", dir=args.folder) as folder:
        print(hardware(folder))
        print(
            f"Medians of {args.repeat} runs; one run if it took over {commands.SLOW_SECONDS} s.\n"
        )
        show(HEADER)
        show(["---"] * len(HEADER))
        bench = Bench(Path(folder).resolve(), args.repeat)
        missed = 0
        for name in args.rows or ROWS:
            for result in ROWS[name](bench):
                show(result.cells())
                missed += result.failed
    if missed:
        sys.exit(f"{missed} of the figures missed what they must reach")


main()
