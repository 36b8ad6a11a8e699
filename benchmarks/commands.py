"""Rows that time whole commands."""

from benchmarks.result import Result, compare

APPLY = ("mj apply", "chezmoi apply", "rsync -a; sync")
PLAN = ("mj plan", "chezmoi status", "rsync -an --delete")
# A command that takes longer than this is timed only once.
SLOW_SECONDS = 10


def first_apply(bench):
    bounds = {"chezmoi apply": (1 / 10, 1 / 20), "rsync -a; sync": (1, 1 / 2)}
    runs = first_applies(bench, bench.scene())
    return compare("First apply, 50 sessions of 400 files", runs, bounds)


def plan(bench):
    runs, bounds = take_turns(bench, bench.scene(), PLAN), {"chezmoi status": (1 / 3, 1 / 5)}
    return compare("Plan with nothing to do, 50 sessions of 400 files", runs, bounds)


def edit(bench):
    runs, bounds = edits(bench, bench.scene()), {"chezmoi apply": (1 / 2, 1 / 4)}
    return compare("Apply one edited skill to 50 sessions", runs, bounds)


def wide_edit(bench):
    """The whole tree of skills is swapped, so that no reader sees one edit without the other."""
    runs = edits(bench, bench.scene(), skills=2)
    return compare("Apply two edited skills to 50 sessions", runs)


def small_plan(bench):
    runs = take_turns(bench, bench.scene(profiles=3, sessions=1, files=50), PLAN)
    return compare("Plan with nothing to do, 3 profiles of 50 files", runs)


def large_plan(bench):
    runs = take_turns(bench, bench.scene(sessions=500), ("mj plan", "rsync -an --delete"))
    what = "Plan with nothing to do, 500 sessions of 400 files"
    yield from compare(what, runs, {"rsync -an --delete": (0.7, 1 / 2)})
    yield Result("Memory of that plan", max(run.peak_mb for run in runs["mj plan"]), "MB", must=300)


def first_applies(bench, scene):
    return take_turns(bench, scene, APPLY, before=scene.clear)


def edits(bench, scene, skills=1):
    scene.bring_up_to_date(*map(_tool, APPLY))
    return take_turns(bench, scene, APPLY, before=lambda _: scene.edit(skills))


def _tool(command):
    return command.split()[0]


def take_turns(bench, scene, commands, before=None):
    """`before(tool)` gives a command work to do. Without it, they have none."""
    if not before:
        scene.bring_up_to_date(*map(_tool, commands))
    runs = {command: [] for command in commands}
    for _ in range(bench.repeat):
        for command, earlier in runs.items():
            if earlier and earlier[0].ms > SLOW_SECONDS * 1000:
                continue
            if before:
                before(_tool(command))
            earlier.append(scene.run(command))
            if before:
                scene.check(_tool(command))
    return runs
