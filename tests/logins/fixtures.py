"""Fixtures for the tests of any feature that needs a login."""

import ssl
import subprocess

import pytest

from tests.logins.homes import Codex, install_claude_stand_in
from tests.logins.world import World
from tests.support.issuer import Issuer


@pytest.fixture
def issuer(request, box, provider):
    issuer = Issuer(provider)
    box.env |= issuer.environment
    if not request.node.get_closest_marker("harnesses"):
        install_claude_stand_in(box.bin, f"{provider.url}/oauth/token")
    return issuer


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


@pytest.fixture
def tunnel(box, provider, monkeypatch):
    """Claude's issuer has no override, so the mock poses as its HTTPS proxy and answers itself."""
    key, certificate = box.root / "key.pem", box.root / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext"
    names = "subjectAltName=DNS:*.claude.com,DNS:*.anthropic.com"
    command = [*request.split(), names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def connect(handler):
        handler.send_response(200)
        handler.end_headers()
        with context.wrap_socket(handler.connection, server_side=True) as inner:
            type(handler)(inner, handler.client_address, handler.server)
        handler.close_connection = True

    monkeypatch.setattr("tests.support.provider._Handler.do_CONNECT", connect, raising=False)
    account = {"uuid": "work", "email": "work@example.test"}
    profile = {"account": account, "organization": {"uuid": "main"}}
    provider.routes["/api/oauth/profile"] = lambda request: (200, profile)
    box.env |= {"HTTPS_PROXY": provider.url, "NO_PROXY": "127.0.0.1"}
    box.env["NODE_EXTRA_CA_CERTS"] = str(certificate)
