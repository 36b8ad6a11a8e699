import signal

import pytest

from tests.support.sandbox import Sandbox

# A suite that is started in the background would pass its ignored signals on to every child.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path)
