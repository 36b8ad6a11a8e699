"""Real sshd, real Codex and moto's server, all on loopback."""

import shutil
import tempfile
import tomllib
from pathlib import Path

import httpx
import pytest
import tomlkit

from tests.support.batch import fill
from tests.support.live import codex_login
from tests.support.paths import PYTHON39
from tests.support.provider import Provider
from tests.targets.aws import OWN_ID, OWN_SECRET, Aws, Cloud
from tests.targets.podman import IMAGE, Podman
from tests.targets.sshd import Network
from tests.targets.support import PROFILE, session


@pytest.fixture
def network(box):
    assert PYTHON39.exists(), "Run `scripts/install-tools python39`."
    yield (network := Network(box, PYTHON39, quick=True))
    network.close()


@pytest.fixture
def far(box, network):
    return network.add("far", box.root / "far")


@pytest.fixture
def source(box):
    files = {"AGENTS.md": "old\n", "skills/a/SKILL.md": "a", "auth.json": codex_login(1)}
    return fill(box.home / "work", files)


@pytest.fixture
def home(box, far, source):
    """The applied home of the session `there`, on the host `far`."""
    box.config(PROFILE + session("there", "far") + far.tables)
    box.apply()
    return box.staged("there")


@pytest.fixture(scope="module")
def endpoint():
    from moto.server import ThreadedMotoServer  # Slow to import, and most runs do without.

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def cloud(box, network, far, source, endpoint, monkeypatch):
    box.env |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(box.home / ".aws/config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(box.home / ".aws/credentials"),
        "AWS_ACCESS_KEY_ID": "made-up-id",
        "AWS_SECRET_ACCESS_KEY": "made-up-aws-secret",
    }
    monkeypatch.setattr("os.environ", dict(box.env))
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    httpx.post(f"{endpoint}/moto-api/reset")
    return Cloud(box, network, far)


@pytest.fixture
def aws(box, far, endpoint):
    with Provider() as front:
        front.routes[""] = (aws := Aws(box, far, endpoint)).answer
        box.env |= {
            "AWS_ENDPOINT_URL": front.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": OWN_ID,
            "AWS_SECRET_ACCESS_KEY": OWN_SECRET,
        }
        yield aws


@pytest.fixture(scope="module")
def podman():
    # Podman limits the length of its folders' paths.
    podman = Podman(folder := Path(tempfile.mkdtemp(prefix="mj-")))
    yield podman
    podman("rm", "--all", "--force", "--time=0")
    shutil.rmtree(folder)


@pytest.fixture
def machine():
    return "local"


@pytest.fixture
def workspace(box, machine):
    return box.cwd if machine == "local" else box.root / "far/.local/share/hel/workspaces/boxed"


@pytest.fixture
def in_container(request, box, podman, machine, source):
    """A function that declares and applies the session `boxed`."""
    far = request.getfixturevalue("far") if machine == "far" else None
    ((far.login_bin if far else box.bin) / "podman").symlink_to(podman.program)

    def declare(profile=None, tables=None, **target):
        config = {
            "profiles": {"work": profile or {"kind": "codex", "home": str(source)}},
            "sessions": {"boxed": {"profile": "work", "target": "pod"}},
            "targets": {"pod": {"kind": "podman", "machine": machine, "image": IMAGE} | target},
            **({"machines": tomllib.loads(far.tables)["machines"]} if far else {}),
        }
        box.config(tomlkit.dumps(config | (tables or {})))
        box.mj("apply", "boxed", "--yes")

    yield declare
    assert podman.containers() == []
