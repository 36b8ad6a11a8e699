import pytest

from tests.logins.homes import Codex, install_claude_stand_in
from tests.logins.world import World
from tests.support.issuer import Issuer
from tests.support.provider import Provider


@pytest.fixture
def issuer(box):
    with Provider() as provider:
        issuer = Issuer(provider)
        box.env |= issuer.environment
        install_claude_stand_in(box.bin, f"{provider.url}/oauth/token")
        yield issuer


@pytest.fixture
def form():
    """The harness of a test that does not name its own with `each`."""
    return Codex


@pytest.fixture
def world(box, issuer, form):
    return World(box, form)


@pytest.fixture
def login(world, issuer):
    """A fresh login, applied to every session."""
    tokens = issuer.sign_in()
    world.home.put(tokens)
    world.apply()
    return tokens


@pytest.fixture
def due(world, issuer):
    """The same, close to expiry: mj's turn to renew, and not yet a harness's."""
    tokens = issuer.sign_in(left=550)
    world.home.put(tokens)
    world.apply()
    return tokens
