"""A loopback npm registry, which also serves plain downloads."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
from urllib.parse import unquote

from mj.reconciler.host.runtimes import platform
from tests.support.provider import Provider

HERE = "{os}-{cpu}".format(**platform())


def tarball(files, mode="w"):
    """`files` maps each path to its text or bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def program(says):
    """It names itself, and again after each line of its input."""
    return f'#!/bin/sh\necho "{says}"\nwhile read -r _; do cat "$0" >&2 && echo "{says}"; done\n'


class Registry(Provider):
    def __init__(self):
        super().__init__()
        self.packages = {}
        self.files = {}

    def publish(self, manifest, files=None, *, raw=None):
        """The last one published is `latest`. Returns the tarball's path in `files`."""
        name, version = manifest["name"], manifest["version"]
        content = {"package.json": json.dumps(manifest), **(files or {})}
        packed = tarball({f"package/{path}": data for path, data in content.items()})
        raw = raw or gzip.compress(packed, 1, mtime=0)
        path = f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.files[path] = raw
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(raw).digest()).decode()
        package = self.packages.setdefault(f"/{name}", {"name": name, "versions": {}})
        dist = {"tarball": self.url + path, "integrity": integrity}
        package["versions"][version] = manifest | {"dist": dist}
        package["dist-tags"] = {"latest": version}
        return path

    def download(self, raw, profile="work", platform=HERE):
        """Serves a file, and returns the table of the config that pins it."""
        raw = raw if isinstance(raw, bytes) else raw.encode()
        digest = hashlib.sha256(raw).hexdigest()
        self.files[path := f"/download/{digest}"] = raw
        heading = f"[profiles.{profile}.download.{platform}]"
        return f'{heading}\nurl = "{self.url}{path}"\nsha256 = "{digest}"\n'

    def answer(self, request):
        self.requests.append(request)
        path = unquote(request["path"])
        found = self.files.get(path) or self.packages.get(path) or (404, {"error": "Not found"})
        return found if isinstance(found, tuple) else (200, found)
