import pytest

from tests.support.faults import ForkingSandbox


@pytest.fixture
def box(tmp_path):
    return ForkingSandbox(tmp_path)


@pytest.fixture(params=[True, False], ids=["exchange", "two-renames"])
def any_file_system(request, box):
    box.exchange = request.param
