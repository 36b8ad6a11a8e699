"""Pinning and installing through the real npm, from a loopback registry."""

import json
import re
import tarfile
import tomllib

import pytest

from mj.renderers.harnesses.packages import SOURCES
from mj.schema.values import lookup
from tests.runtimes.support import CODEX, entries, start
from tests.support.agents import only_staged
from tests.support.paths import TOOLS
from tests.support.provider import REPLY
from tests.support.registry import HERE, Registry, program
from tests.support.sandbox import write
from tests.support.terminal import on_terminal

pytestmark = pytest.mark.harnesses

PACKAGES = SOURCES["codex"].packages
TESTED, BRIDGE = PACKAGES["harness"].tested, PACKAGES["bridge"]
BRIDGES = TOOLS.parent / "bridges/node_modules"
PLATFORMS = ("linux-x64", "linux-arm64", "darwin-x64", "darwin-arm64")


@pytest.fixture
def registry(box):
    """The only Codex to be had is the one in it."""
    (box.bin / "codex").unlink()
    (box.bin / "npm").symlink_to(TOOLS.parent / "node/bin/npm")
    with Registry() as registry:
        write(box.home / ".npmrc", f"registry={registry.url}/\n")
        yield registry


def publish_build(registry, version, platform=HERE, says=None):
    system, cpu = platform.split("-")
    manifest = {"name": "@openai/codex", "version": f"{version}-{platform}"}
    files = {"vendor/triple/bin/codex": program(says or f"codex {version}")}
    return registry.publish(manifest | {"os": [system], "cpu": [cpu]}, files)


def publish_stand_ins(registry, version):
    """Laid out as the real ones are."""
    for platform in PLATFORMS:
        publish_build(registry, version, platform)
    builds = {f"@openai/codex-{p}": f"npm:@openai/codex@{version}-{p}" for p in PLATFORMS}
    scripts = dict.fromkeys(("preinstall", "postinstall", "prepare", "prepack"), "touch ~/script")
    manifest = {"name": "@openai/codex", "version": version, "optionalDependencies": builds}
    registry.publish(manifest | {"scripts": scripts})
    registry.publish({"name": "helper", "version": "1.0.0"}, {"index.js": "exports.word = 'via'"})
    bridge = {"name": BRIDGE.name, "version": BRIDGE.tested, "bin": {"codex-acp": "cli.js"}}
    bridge |= {"dependencies": {"helper": "^1", "@openai/codex": "*"}, "engines": {"node": ">=22"}}
    code = "#!/usr/bin/env node\nconsole.log(require('helper').word, process.env.CODEX_PATH)"
    registry.publish(bridge, {"cli.js": code})


def publish_installed(registry, folder):
    """A real package and what it needs, from the files that npm unpacked."""
    manifest = json.loads((folder / "package.json").read_text())
    if lookup(registry.packages, f"/{manifest['name']}", "versions", manifest["version"]):
        return
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    files = {str(p): (folder / p).read_bytes() for p in paths if p.parts[0] != "node_modules"}
    registry.publish(manifest, files)
    for name in manifest.get("dependencies", {}) | manifest.get("peerDependencies", {}):
        # npm nests a package where two others need different versions of it.
        places = (folder / "node_modules" / name, BRIDGES / name)
        if needed := next((place for place in places if place.exists()), None):
            publish_installed(registry, needed)


def locked(box):
    return tomllib.loads((box.repo / "mj.lock").read_text())["runtimes"]


@only_staged
def test_real_codex_is_installed_verified_and_run(box, registry, codex, provider):
    for version in (f"{TESTED}-{HERE}", TESTED):
        path = TOOLS.parent / f"tarballs/openai-codex-{version}.tgz"
        with tarfile.open(path) as archive:
            manifest = json.load(archive.extractfile("package/package.json"))
        registry.publish(manifest, raw=path.read_bytes())
    publish_installed(registry, BRIDGES / BRIDGE.name)
    write(box.bin / "codex", "#!/bin/sh\nexit 9\n", 0o755)
    codex.profile["version"] = TESTED
    codex.declare()
    box.mj("lock")
    assert REPLY in box.mj("run", "work", "--", *codex.prompt).stdout
    assert box.mj("exec", "work", "--", "codex", "--version").stdout == f"codex-cli {TESTED}\n"

    # From now on a custom provider's models get the pinned Codex's own prompt.
    models = json.loads((box.staged("work") / "models.json").read_text())["models"]
    bundled = json.loads(box.run(TOOLS / "codex", "debug", "models", "--bundled").stdout)["models"]
    assert models[0]["base_instructions"] in [model["base_instructions"] for model in bundled]

    with start(box, "run", "work", "--acp") as bridge:
        calls = {
            "initialize": {"protocolVersion": 1, "clientCapabilities": {}},
            "session/new": {"cwd": str(box.cwd), "mcpServers": []},
        }
        for method, params in calls.items():
            call = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(call), file=bridge.stdin, flush=True)
            reply = next(m for m in map(json.loads, bridge.stdout) if m.get("id") == method)
        bridge.terminate()
    assert "mock-model" in json.dumps(reply["result"]["configOptions"])


def test_lock_covers_every_platform_and_dependency_and_names_no_registry(box, registry):
    publish_stand_ins(registry, "1.0.0")
    box.config(CODEX + 'version = "^1"')
    write(box.cwd / ".npmrc", f"registry={registry.url}/of-the-current-folder/\n")
    box.mj("lock")
    pins = locked(box)
    assert pins["work"]["harness"]["version"] == "1.0.0"
    builds = {f"@openai/codex-{platform}" for platform in PLATFORMS}
    assert pins["@openai/codex@1.0.0"]["node_modules"].keys() == {"@openai/codex", *builds}
    assert list(pins[f"{BRIDGE.name}@{BRIDGE.tested}"]["node_modules"]) == [BRIDGE.name, "helper"]
    assert "127.0.0.1" not in (box.repo / "mj.lock").read_text()

    path = box.json("harness", "install")["programs"][0]["path"]
    assert box.mj("run", "work", "--acp").stdout == f"via {path}\n"
    fetched = [request["path"] for request in registry.requests if ".tgz" in request["path"]]
    assert [name for name in PLATFORMS if name in "".join(fetched)] == [HERE]
    assert not (box.home / "script").exists()

    # What is pinned and installed needs neither the registry nor npm.
    (box.bin / "npm").unlink()
    box.config(CODEX + 'version = "^1"\n[profiles.second]\nkind = "codex"\nversion = "1.0.0"')
    assert [pin["name"] for pin in box.json("lock")["pins"]] == ["second"]
    assert box.mj("run", "second").stdout == "codex 1.0.0\n"
    assert len(entries(box)) == 2


@pytest.mark.parametrize("how", ["file", "file and hash", "dependency"])
def test_tampered_package_is_refused(box, registry, how):
    publish_stand_ins(registry, "1.0.0")
    box.config(CODEX + 'version = "1.0.0"')
    box.mj("lock")
    honest = json.loads(json.dumps(registry.packages))
    if how == "dependency":
        registry.publish({"name": "helper", "version": "1.0.0"}, {"index.js": "changed"})
    else:
        publish_build(registry, "1.0.0", says="changed")
    if how == "file":
        registry.packages = honest
    done = box.mj("run", "work", status=1)
    assert ("MJ604" in done.stderr, done.stdout) == (True, "")
    assert not any(
        b"changed" in p.read_bytes() for e in entries(box) for p in e.rglob("*") if p.is_file()
    )
    if how != "file":
        before = locked(box)
        assert "MJ604" in box.mj("lock", "--update", status=1).stderr
        assert locked(box) == before


def test_upgrade_leaves_a_running_session_on_its_version(box, registry):
    publish_stand_ins(registry, "1.0.0")
    box.config(CODEX + 'version = "latest"')
    box.mj("lock")
    with start(box, "run", "work") as old:
        assert old.stdout.readline() == "codex 1.0.0\n"
        publish_stand_ins(registry, "1.1.0")
        assert box.json("lock")["pins"] == []
        box.mj("lock", "--update")
        box.apply()
        assert box.mj("run", "work").stdout == "codex 1.1.0\n"
        assert box.json("gc", "--yes")["runtimes"] == []
        assert old.communicate("again\n")[0] == "codex 1.0.0\n"
    assert [one["name"] for one in box.json("gc", "--yes")["runtimes"]] == ["codex 1.0.0"]
    assert box.mj("run", "work", "--offline").stdout == "codex 1.1.0\n"


def test_offered_command_installs_the_tested_version(box, registry):
    for version in (TESTED, "9.0.0"):
        publish_stand_ins(registry, version)
    box.config(CODEX + '[profiles.free]\nkind = "codex"\n[sessions.side]\nprofile = "work"')
    offer = box.mj("run", "side", status=1).stderr
    box.mj(*re.search(r"`mj (harness install .*?)`", offer)[1].split())
    box.apply()
    assert box.mj("run", "side").stdout == f"codex {TESTED}\n"
    assert box.json("lock")["pins"] == []
    box.mj("lock", "--update")
    assert locked(box)["work"]["harness"]["version"] == "9.0.0"
    assert "free" not in locked(box)
    box.mj("lock", "--update", "free")
    assert locked(box)["free"] == locked(box)["work"]


def test_failures_of_npm_and_node_are_named_with_a_remedy(box, registry):
    publish_stand_ins(registry, "1.0.0")
    box.config(CODEX + 'version = "2.0.0"')
    assert "no such version" in box.mj("lock", status=1).stderr
    box.config(CODEX + 'version = "1.0.0"')
    registry.files["/@openai/codex"] = (401, {"error": "made-up-token is not valid"})
    refusal = box.mj("lock", status=1).stderr
    assert "npm whoami" in refusal
    assert "made-up-token" not in refusal
    registry.files.pop("/@openai/codex")
    box.mj("harness", "install")
    (box.bin / "node").unlink()
    assert box.mj("run", "work").stdout == "codex 1.0.0\n"
    assert "`node` is not on PATH" in box.mj("run", "work", "--acp", status=1).stderr
    write(box.bin / "node", "#!/bin/sh\necho v20.1.0\n", 0o755)
    assert "needs Node.js 22" in box.mj("run", "work", "--acp", status=1).stderr


def test_real_pinned_opencode_opens_only_the_sessions_database(box, registry):
    box.config(
        '[profiles.work]\nkind = "opencode"\n'
        + registry.download((TOOLS / "opencode").read_bytes())
    )
    own = box.home / "own.db"
    box.mj("run", "work", "--", "auth", "list", "--standalone", env={"OPENCODE_DB": str(own)})
    assert not own.exists()
    assert (box.staged("work") / ".data/opencode/opencode.db").exists()


def test_offer_on_a_terminal(box, registry):
    publish_stand_ins(registry, TESTED)
    box.config(CODEX)
    on_terminal(box, "run", "work", typed="n\n", status=1)
    assert not (box.repo / "mj.lock").exists()
    assert f"\ncodex {TESTED}\n" in on_terminal(box, "run", "work", typed="y\ny\n\x04")
