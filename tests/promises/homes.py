"""One profile, `work`, and ways to look at what mj made of it."""

import base64
import json
import os
import tomllib
from pathlib import Path

from tests.support.batch import MANAGED
from tests.support.sandbox import write


def profile(box, kind, files, config=""):
    """Returns the profile's own home, and the place of its session's staged home."""
    source = box.home / ("opencode" if kind == "opencode" else "work")
    source.mkdir(exist_ok=True)
    fill(source, files)
    box.config(f'[profiles.work]\nkind = "{kind}"\nhome = "~/{source.name}"\n{config}')
    return source, box.folder / "homes/work" / kind


def applied(box, kind, files, config=""):
    homes = profile(box, kind, files, config)
    box.apply()
    return homes


def fill(folder, files):
    for name, content in files.items():
        write(folder / name, content)


def tree(folder):
    """Path -> the text of each file, or the target of each link. mj's own skill is left out."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = f"-> {os.readlink(path)}"
            elif path.is_file() and not path.match(MANAGED):
                found[str(path.relative_to(folder))] = path.read_text(errors="replace")
    return found


def stamps(folder):
    """Changes with any write below `folder`."""
    return {
        path: (info.st_ino, info.st_ctime_ns)
        for path in (folder, *folder.rglob("*"))
        for info in [path.lstat()]
    }


def set_aside(box):
    return sorted(tree(box.folder / "aside").values())


def on_its_host(place):
    """A path as mj names it, which on an SSH host is HOST:PATH."""
    return Path(place.removeprefix("localhost:"))


def settings(path):
    return (tomllib.loads if path.suffix == ".toml" else json.loads)(path.read_text())


def edit(path, **keys):
    write(path, settings(path) | keys)


def changes(box):
    return {c["path"]: c["action"] for s in box.json("plan")["sessions"] for c in s["changes"]}


def assert_settled(box):
    box.mj("plan", "--check")


def login(generation):
    """Codex's auth.json after so many rotations. It is never due for renewal."""
    claims = {"sub": "user-1", "email": "work@example.test", "exp": 4102444800, "n": generation}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"
    tokens = {"id_token": token, "access_token": token, "account_id": "workspace-1"}
    return {
        "tokens": tokens | {"refresh_token": f"refresh-{generation}"},
        "last_refresh": f"2025-01-01T00:{generation // 60:02}:{generation % 60:02}Z",
    }


def generation(home):
    return int(settings(home / "auth.json")["tokens"]["refresh_token"].removeprefix("refresh-"))
