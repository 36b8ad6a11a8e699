"""A SOCKS proxy that hangs up, as `ssh -D` does when it cannot connect."""

import socketserver
import threading
import tomllib

import pytest

from tests.support.registry import Registry


@pytest.fixture
def proxied():
    with socketserver.TCPServer(("127.0.0.1", 0), lambda peer, *_: peer.recv(99)) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield {"ALL_PROXY": f"socks5://127.0.0.1:{proxy.server_address[1]}", "NO_PROXY": ""}
        proxy.shutdown()


def test_renewal_is_known_to_be_unsent(world, box, issuer, due, proxied):
    box.env |= proxied
    said = world.launch().stderr
    assert "no connection\n" in said
    assert "mj will try again" in said
    assert issuer.requests == []


def test_download_fails_with_a_reason(world, box, proxied):
    with Registry() as registry:
        world.profile |= tomllib.loads(registry.download(b"#!/bin/sh"))["profiles"]["work"]
        world.declare()
        assert "connection failed" in box.mj("harness", "install", env=proxied, status=1).stderr
