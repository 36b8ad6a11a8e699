"""Valid samples with a few parts changed, as the bytes that a file or a reply would hold."""

import copy
import json
import resource
import subprocess

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.support.paths import MJ

# What `json.dumps` cannot write stands in as text.
_RAW = {
    "@deep": "[" * 600 + "]" * 600,
    "@deeper": '{"a":' * 5000 + "1" + "}" * 5000,
    "@nan": "NaN",
    "@infinite": "1e999",
    "@long": "9" * 5000,
}
_ODD = [None, True, False, 0, -1, 1.5, 1e-320, 9e17, 10**30, "", " ", "\0", "\ud800", "é\x1b[2J"]
_ODD += ["x", "7", "0001-01-01T00:00:00+23:59", [], [None], [[]], [{}], {}, {"": {}}, *_RAW]

ODD_TOML = [
    0,
    -1,
    1.5,
    True,
    "",
    " ",
    "\0",
    "~",
    "/",
    "..",
    "é\x1b[2J",
    "[",
    [],
    [[]],
    [1],
    [{}],
    {},
]
ODD_TOML += [{"from_secret": "X"}, {"": ""}, ["\0"], "http://[", "x" * 5000]


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@st.composite
def mutations(draw, sample):
    holder = [copy.deepcopy(sample)]
    for _ in range(draw(st.integers(1, 3))):
        parent, key = draw(st.sampled_from(list(places(holder))[::-1]))
        if parent is not holder and draw(st.integers(0, 4)) == 4:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(draw(st.sampled_from(_ODD)))
    text = json.dumps(holder[0])
    for name, raw in _RAW.items():
        text = text.replace(f'"{name}"', raw)
    cut = draw(st.integers(0, len(text))) if draw(st.integers(0, 9)) == 9 else None
    return text[:cut].encode()


def capped(box, *arguments, status=0, files=None):
    """mj with 20 s of CPU and 1 GiB of data."""

    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        if files:
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))

    pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(
        [MJ, *arguments], env=box.env, cwd=box.cwd, preexec_fn=limit, timeout=120, **pipes
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done
