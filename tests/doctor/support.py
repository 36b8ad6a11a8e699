"""What the tests of doctor share."""

import json

from tests.support.live import codex_login
from tests.support.sandbox import write

BOM = b"\xef\xbb\xbf"
# Joined here, so that no scanner takes this file for a leak.
TOKEN = "sk-" + "made0up1" * 4


def skill(name):
    return f"---\nname: {name}\ndescription: Does a thing.\n---\nSteps.\n"


def custom(url="https://models.example.test", model="mock-model", key='env_key = "KEY"', more=""):
    """A Codex home with a provider of its own."""
    lines = [f'model = "{model}"', 'model_provider = "acme"', "[model_providers.acme]"]
    lines += ['name = "Acme"', f'base_url = "{url}/v1"', key, more]
    return {"config.toml": "\n".join(lines)}


def sign_in(home, token, mode=0o600, workspace="workspace-1"):
    return write(home / "auth.json", codex_login(token).replace("workspace-1", workspace), mode)


def install(box, *programs):
    for name in programs:
        write(box.bin / name, "#!/bin/sh\n", 0o755)


def git(box, *args):
    return box.run("git", "-C", box.repo, *args)


def checks(box, *args, **options):
    return json.loads(box.mj("doctor", "--json", *args, **{"status": None} | options).stdout)


def faults(found):
    """The errors and warnings, as sorted (code, file, line)."""
    rows = [(c["code"], c["file"], c["line"]) for c in found if c["code"] and c["checked"]]
    return sorted(rows, key=str)


def unchecked(found):
    return [c["detail"].removeprefix("not checked: ") for c in found if not c["checked"]]
