import pytest

from tests.support.faults import ForkingSandbox


def pytest_addoption(parser):
    parser.addoption("--over-ssh", action="store_true", help="stage every home on an SSH host")


@pytest.fixture
def sandbox(request):
    """The class of `box`."""
    here_only = request.node.get_closest_marker("here_only")
    if here_only or not request.config.getoption("--over-ssh", False):
        return ForkingSandbox
    from tests.promises.over_ssh import SshSandbox

    return SshSandbox


@pytest.fixture
def box(sandbox, tmp_path):
    yield (box := sandbox(tmp_path))
    box.close()


@pytest.fixture(params=[True, False], ids=["exchange", "two-renames"])
def any_file_system(request, box):
    box.exchange = request.param
