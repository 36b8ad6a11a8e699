"""For tests of processes that keep running: waiting for a condition, and logins to rotate."""

import base64
import json
import time


def until(condition, seconds=25):
    """The deadline lies below the time between two full passes, so only an event can meet it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def read(path):
    try:
        return path.read_text()
    except FileNotFoundError:
        return None


def codex_login(generation):
    """Made up, and far from its expiry."""

    def token(**claims):
        return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode()}.made-up"

    tokens = {
        "id_token": token(sub="user-1", email="work@example.test"),
        "access_token": token(exp=4102444800, generation=generation),
        "refresh_token": f"made-up-refresh-{generation}",
        "account_id": "workspace-1",
    }
    return json.dumps({"auth_mode": "chatgpt", "tokens": tokens})
