"""Rows that time whole commands."""

from statistics import median

from benchmarks.result import Result

APPLY = ("mj apply", "chezmoi apply", "rsync -a; sync")
PLAN = ("mj plan", "chezmoi status", "rsync -an --delete")
# A command that takes longer than this is timed only once.
SLOW_SECONDS = 20


def first_apply(bench):
    scene = bench.scene()
    runs = _take_turns(bench, scene, APPLY, before=scene.clear)
    return _compare("First apply, 50 sessions of 400 files", runs, target=1 / 10)


def plan(bench):
    runs = _take_turns(bench, bench.scene(), PLAN)
    return _compare("Plan with nothing to do, 50 sessions of 400 files", runs, target=1 / 3)


def edit(bench):
    scene = bench.scene()
    scene.bring_up_to_date(*map(_tool, APPLY))
    runs = _take_turns(bench, scene, APPLY, before=lambda _: scene.edit())
    return _compare("Apply one edited skill to 50 sessions", runs)


def small_plan(bench):
    runs = _take_turns(bench, bench.scene(profiles=3, sessions=1, files=50), PLAN)
    return _compare("Plan with nothing to do, 3 profiles of 50 files", runs)


def large_plan(bench):
    runs = _take_turns(bench, bench.scene(sessions=500), ("mj plan", "rsync -an --delete"))
    return _compare("Plan with nothing to do, 500 sessions of 400 files", runs)


def execute(bench):
    scene = bench.scene()
    scene.bring_up_to_date("mj")
    runs = [(scene.run("mj exec p0 -- true"), scene.run("bin/true")) for _ in range(bench.repeat)]
    added = median(through.ms - alone.ms for through, alone in runs)
    peak = max(through.peak_mb for through, _ in runs)
    yield Result("What `mj exec` adds to a command, 400 files", added, peak_mb=peak)


def _tool(command):
    return command.split()[0]


def _take_turns(bench, scene, commands, before=None):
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


def _compare(what, runs, target=None):
    """mj's runs come first, and the target is set against the next tool's."""
    (_, ours), *others = runs.items()
    value, peak = median(run.ms for run in ours), max(run.peak_mb for run in ours)
    for command, theirs in others:
        beside = command, median(run.ms for run in theirs)
        yield Result(what, value, peak_mb=peak, beside=beside, target=target)
        target = None
