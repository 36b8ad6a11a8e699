import pytest

from tests.memory.support import PROFILES, serving


@pytest.fixture
def memory(box):
    """The server of the session `work`."""
    box.config(PROFILES)
    box.apply()
    with serving(box.env, "work", box.cwd) as client:
        yield client
