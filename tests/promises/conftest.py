import pytest

from tests.promises.over_ssh import SshSandbox
from tests.support.faults import FaultSandbox


def pytest_generate_tests(metafunc):
    """Each promise is tested on this machine, and again with every home on an SSH host."""
    if "sandbox" in metafunc.fixturenames:
        sandboxes = [pytest.param(FaultSandbox, id="here")]
        if not metafunc.definition.get_closest_marker("here_only"):
            sandboxes.append(pytest.param(SshSandbox, id="ssh", marks=pytest.mark.targets))
        metafunc.parametrize("sandbox", sandboxes)


@pytest.fixture
def box(sandbox, tmp_path):
    yield (box := sandbox(tmp_path))
    box.close()


@pytest.fixture(params=[True, False], ids=["exchange", "two-renames"])
def any_file_system(request, box):
    box.exchange = request.param
