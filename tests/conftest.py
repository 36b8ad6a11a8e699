import os
import signal

import pytest

from tests.support.agents import install_real_harnesses
from tests.support.provider import Provider
from tests.support.quota import Services
from tests.support.registry import Registry
from tests.support.sandbox import Sandbox

pytest_plugins = ["tests.support.real_harnesses", "tests.logins.fixtures"]

# A suite that is started in the background would pass its ignored signals on to every child.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start a new Python for each mj")


def pytest_configure(config):
    Sandbox.forks = not config.getoption("--no-fork")


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since a test spends part of its time waiting."""
    return os.process_cpu_count() + 1


@pytest.fixture
def box(request, tmp_path, tmp_path_factory):
    box = Sandbox(tmp_path)
    if request.node.get_closest_marker("harnesses"):
        compile_cache = tmp_path_factory.getbasetemp() / "node-compile-cache"
        install_real_harnesses(box, request.getfixturevalue("provider"), compile_cache)
    return box


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def services(box, provider):
    return Services(box, provider)


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry
