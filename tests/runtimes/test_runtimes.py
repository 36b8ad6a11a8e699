"""Pinned downloads, the cache and the lock. What needs npm is in test_real_npm.py."""

import gzip
import io
import os
import signal
import tarfile
import zipfile
from pathlib import Path

import pytest

from mj.renderers.harnesses.packages import SOURCES
from mj.renderers.runtimes import check_pins, pinned_version, pins_of, recipe
from mj.schema import loader, lockfile
from tests.doctor.support import checks, faults
from tests.runtimes.support import CODEX, GROK, entries, start
from tests.support.live import until
from tests.support.paths import MJ, ROOT
from tests.support.registry import HERE, program, tarball
from tests.support.sandbox import write

SCRIPT = program("pinned")


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def with_link(target):
    buffer = io.BytesIO(tarball({"lib/real": SCRIPT}))
    with tarfile.open(fileobj=buffer, mode="a") as archive:
        link = tarfile.TarInfo("bin/grok")
        link.type, link.linkname = tarfile.SYMTYPE, target
        archive.addfile(link)
    return buffer.getvalue()


DOWNLOADS = {
    "plain": (SCRIPT, ""),
    "gzip": (gzip.compress(SCRIPT.encode()), ""),
    "tar": (tarball({"grok-1/bin/grok": SCRIPT, "grok-1/README": "text"}, "w:gz"), ""),
    "xz": (tarball({"./grok": SCRIPT}, "w:xz"), ""),
    "zip": (zipped({"grok": SCRIPT}), ""),
    "named": (tarball({"grok-x64": SCRIPT, "grok": program("other")}), 'program = "grok-x64"'),
    "linked": (with_link("../lib/real"), ""),
}


@pytest.mark.parametrize("form", DOWNLOADS)
def test_download_runs_in_place_of_the_program_on_path(box, registry, form):
    raw, more = DOWNLOADS[form]
    write(box.bin / "grok", program("on path"), 0o755)
    box.config(GROK + registry.download(raw) + more)
    assert box.mj("run", "work").stdout == "pinned\n"


def test_exec_and_acp_get_it_too_and_another_profile_does_not(box, registry):
    write(box.bin / "grok", program("on path"), 0o755)
    box.config(GROK + registry.download(SCRIPT) + '[profiles.free]\nkind = "grok"')
    assert box.mj("run", "work", "--acp").stdout == "pinned\n"
    assert box.mj("exec", "work", "--", "grok").stdout == "pinned\n"
    assert "GROK_DISABLE_AUTOUPDATER=1\n" in box.mj("exec", "work", "--", "env").stdout
    assert box.mj("exec", "work", "--", MJ, "run", "free").stdout == "on path\n"
    assert len(registry.requests) == 1


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (tarball({"../../../../outside": "x", "grok": SCRIPT}), "leads outside"),
        (with_link("/bin/sh"), "leads outside"),
        (tarball({"README": "text"}), "holds no `grok`"),
        (zipped({"grok": SCRIPT})[:40], "is damaged"),
        (b"\x28\xb5\x2f\xfd....", "`zstd`"),
    ],
    ids=["path", "link", "empty", "cut", "zstd"],
)
def test_unusable_archive_leaves_nothing(box, registry, raw, cause):
    box.config(GROK + registry.download(raw))
    assert cause in box.mj("harness", "install", status=1).stderr
    assert entries(box) == []


def test_changed_download_never_runs(box, registry):
    write(box.bin / "grok", program("on path"), 0o755)
    box.config(GROK + registry.download(SCRIPT))
    registry.files = dict.fromkeys(registry.files, program("changed").encode())
    done = box.mj("run", "work", status=1)
    assert "MJ604" in done.stderr
    assert (done.stdout, entries(box)) == ("", [])


def test_redirect_is_followed_and_a_failure_does_not_quote_the_url(box, registry):
    table = registry.download(SCRIPT)
    (path,) = registry.files
    box.config(GROK + table.replace(path, "/moved?token=made-up"))
    failure = box.mj("harness", "install", status=1).stderr
    assert "HTTP 404" in failure
    assert "made-up" not in failure
    registry.files["/moved?token=made-up"] = (302, "", {"Location": path})
    assert box.mj("run", "work").stdout == "pinned\n"


def test_offline_installs_nothing_and_uses_what_is_there(box, registry):
    box.config(GROK + registry.download(SCRIPT))
    assert "offline" in box.mj("harness", "install", "--offline", status=1).stderr
    assert (registry.requests, entries(box)) == ([], [])
    box.mj("harness", "install")
    assert box.mj("run", "work", "--offline").stdout == "pinned\n"
    assert len(registry.requests) == 1
    box.mj("harness", "install", "--refresh")
    assert len(registry.requests) == 2


def test_many_at_once_fetch_once(box, registry):
    box.config(GROK + registry.download(SCRIPT))
    runs = [start(box, "run", "work") for _ in range(4)]
    assert [run.communicate()[0] for run in runs] == ["pinned\n"] * 4
    assert len(registry.requests) == 1


def test_program_that_was_replaced_in_the_cache_is_installed_again(box, registry):
    box.config(GROK + registry.download(SCRIPT))
    (row,) = box.json("harness", "install")["programs"]
    real = Path(row["path"]).resolve()
    real.unlink()
    write(real, program("it updated itself"), 0o755)
    write(entries(box)[0] / "building/archives/download", "left by a kill")
    assert box.mj("run", "work").stdout == "pinned\n"
    assert not (entries(box)[0] / "building").exists()


def test_child_keeps_its_lease_when_mj_is_killed(box, registry):
    box.config(GROK + registry.download(SCRIPT))
    running = start(box, "run", "work")
    assert running.stdout.readline() == "pinned\n"
    os.kill(running.pid, signal.SIGKILL)
    running.wait()
    box.config(GROK)
    assert box.json("gc", "--yes")["runtimes"] == []
    running.stdin.close()
    with running.stdout:
        assert running.stdout.read() == ""
    assert "Pass --yes" in box.mj("gc", status=1).stderr
    assert "Deleted 1 runtime," in box.mj("gc", "--yes").stdout
    assert entries(box) == []


def test_gc_keeps_what_another_config_pins_or_may_pin(box, registry):
    pinning = 'project = "other"\n' + GROK + registry.download(SCRIPT)
    other = write(box.root / "other/config.toml", pinning)
    box.mj("harness", "install", "-c", other)
    box.config(GROK)
    for text in (pinning, pinning + "typo = 1", "[not toml"):
        other.write_text(text)
        assert box.json("gc", "--yes")["runtimes"] == []
    other.unlink()
    assert [one["name"] for one in box.json("gc", "--yes")["runtimes"]] == ["grok"]


def test_list_and_doctor_say_what_is_installed(box, registry):
    on_path = write(box.bin / "codex", program("on path"), 0o755)
    pinning = GROK + 'version = "1.0.89"\n' + registry.download(SCRIPT)
    box.config(pinning + '[profiles.free]\nkind = "codex"')

    def listed():
        rows = box.json("harness", "list")["programs"]
        return [(row["command"], row["source"], row["version"], row["path"]) for row in rows]

    free = [("codex", "path", None, str(on_path)), ("codex-acp", "path", None, None)]
    assert listed() == [("grok", "download", "1.0.89", None), *free]
    assert ("MJ512", 3) in [(code, line) for code, _, line in faults(checks(box))]
    box.mj("harness", "install")
    path = str(entries(box)[0] / "installed/bin/grok")
    assert listed() == [("grok", "download", "1.0.89", path), *free]
    assert "MJ512" not in [code for code, _, _ in faults(checks(box))]


def test_pinned_opencode_is_kept_from_the_users_database(box, registry):
    own = write(box.home / "data/opencode/opencode.db", "")
    script = '#!/bin/sh\necho "${OPENCODE_DB-$XDG_DATA_HOME}"'
    box.config('[profiles.work]\nkind = "opencode"\n' + registry.download(script))
    done = box.mj("run", "work", env={"OPENCODE_DB": str(own)})
    assert done.stdout == f"{box.staged('work')}/.data\n"
    (box.staged("work") / ".data").mkdir(exist_ok=True)
    (box.staged("work") / ".data/opencode").symlink_to(own.parent)
    assert "not mj's" in box.mj("run", "work", status=1).stderr


def test_script_is_told_of_a_missing_node(box, registry):
    box.config(GROK + registry.download("#!/usr/bin/env node\n"))
    assert "Install Node.js" in box.mj("run", "work", status=1).stderr


@pytest.mark.parametrize(
    ("config", "line", "cause"),
    [
        (CODEX + "version = 2.1", 3, "wrong type"),
        (CODEX + 'version = "npm:other@1"', 3, "is not a version"),
        (CODEX + 'version = "../folder"', 3, "is not a version"),
        (CODEX + 'version = "a.tgz"', 3, "is not a version"),
        (CODEX + 'version = "1.0.0"', 3, "`node` is not on PATH"),
        (GROK + 'version = "1.0.0"', 3, "not on npm"),
        (GROK + 'bridge_version = "1.0.0"', 3, "has no bridge"),
        (GROK + f'download.{HERE}.url = "https://example.test/a"', 3, "has no `sha256`"),
        (GROK + f'download.{HERE} = {{ url = "file:///a", sha256 = "0" }}', 3, "not a SHA-256"),
        (GROK + 'download.linux.url = "https://example.test/a"', 3, "linux-x64"),
    ],
)
def test_bad_pin_is_explained_where_it_is_written(box, config, line, cause):
    box.config(config)
    failure = box.mj("harness", "install", status=1).stderr
    assert cause in failure
    assert f"config.toml:{line}:" in failure


def test_download_for_other_platforms_only(box, registry):
    other = "darwin-x64" if HERE != "darwin-x64" else "linux-x64"
    box.config(GROK + registry.download(SCRIPT, platform=other))
    assert f"[profiles.work.download.{HERE}]" in box.mj("run", "work", status=1).stderr


def lock_opencode(box, **changed):
    def archive(name, **limits):
        return {"package": f"{name}@2.2.5", "integrity": f"sha512-{'A' * 86}==", **limits}

    tree = {"@opencode/cli": archive("@opencode/cli")}
    for build in ("linux-x64", "linux-x64-baseline", "linux-x64-musl", "darwin-arm64"):
        system, cpu, *_ = build.split("-")
        name = f"@opencode/cli-{build}"
        tree[name] = archive(name, os=[system], cpu=[cpu])
    choice = {"package": "@opencode/cli", "version": "2.2.5", "wanted": "^2"}
    pins = {"work": {"harness": choice}, "@opencode/cli@2.2.5": {"node_modules": tree | changed}}
    write(box.repo / "mj.lock", lockfile.dump({"runtimes": pins}))


def opencode(box, more='version = "^2"'):
    return loader.load(box.config(f'[profiles.work]\nkind = "opencode"\n{more}'), box.home)


@pytest.mark.parametrize(
    ("platform", "build"),
    [
        ("linux x64 glibc avx2", "linux-x64"),
        ("linux x64 glibc ", "linux-x64-baseline"),
        ("linux x64 musl avx2", "linux-x64-musl"),
        ("darwin arm64  ", "darwin-arm64"),
    ],
)
def test_one_lock_gives_each_platform_its_build(box, platform, build):
    lock_opencode(box)
    machine = dict(zip(("os", "cpu", "libc", "avx2"), platform.split(" "), strict=True))
    steps = recipe(pins_of(opencode(box), "work")["harness"], machine)
    assert list(steps["archives"]) == ["@opencode/cli", f"@opencode/cli-{build}"]


def test_missing_stale_and_damaged_pins_are_found_from_the_files_alone(box):
    assert "has no pin" in check_pins(opencode(box), "work")[0].cause
    lock_opencode(box)
    assert (check_pins(opencode(box), "work"), pinned_version(opencode(box), "work")) == (
        [],
        "2.2.5",
    )
    assert "another `version`" in check_pins(opencode(box, 'version = "^3"'), "work")[0].cause
    assert pinned_version(opencode(box, ""), "work") is None
    lock_opencode(box, **{"../../outside": {"package": "a@https://example.test", "integrity": ""}})
    found = check_pins(opencode(box), "work")
    assert [one.place.file.name for one in found] == ["mj.lock"] * 3


def test_plan_says_that_a_pin_is_missing_or_stale_and_goes_on_with_the_rest(box):
    for locked, cause in ((False, "has no pin"), (True, "another `version`")):
        if locked:
            lock_opencode(box)
        opencode(box, 'version = "^3"\n[profiles.free]\nkind = "grok"')
        plan = box.json("plan", status=1)
        assert {s["id"]: s["action"] for s in plan["sessions"]} == {
            "work": "blocked",
            "free": "create",
        }
        assert cause in str(plan["diagnostics"])
        assert [code for code, _, _ in faults(checks(box))].count("MJ603") == 1


def test_lock_needs_no_npm_to_keep_or_drop_pins_and_adds_none_unasked(box):
    box.config(CODEX)
    assert box.json("lock")["pins"] == box.json("lock", "--update")["pins"] == []
    lock_opencode(box)
    for more in ('version = "^2"', 'version = "^2"\ntypo = 1'):
        opencode(box, more)
        assert box.json("lock")["pins"] == []
    opencode(box, "")
    box.mj("lock")
    assert "runtimes" not in (box.repo / "mj.lock").read_text()


def test_tested_versions_are_those_that_the_tests_install():
    script = (ROOT / "scripts/install-tools").read_text()
    tested = [p.tested for source in SOURCES.values() for p in source.packages.values() if p.tested]
    assert len(tested) == 6
    assert [version for version in tested if f"={version}\n" not in script] == []


def test_run_installs_nothing_offline_and_says_when_it_installs(box, registry):
    box.config(GROK + registry.download(SCRIPT))
    assert "offline" in box.mj("run", "work", "--offline", status=1).stderr
    assert registry.requests == []
    assert "Installing grok" in box.mj("run", "work").stderr


def test_changed_pin_is_reviewed_before_it_runs(box, registry):
    box.config(GROK + registry.download(SCRIPT))
    box.mj("run", "work")
    box.config(GROK + 'version = "2.0.0"\n' + registry.download(program("of a branch")))
    for flags in ((), ("--no-apply",)):
        assert "mj apply work" in box.mj("run", "work", *flags, status=1).stderr
    assert len(registry.requests) == 1
    assert "$MJ_PINNED_COMMAND" in box.apply().stdout
    assert box.mj("run", "work").stdout == "of a branch\n"


def test_ci_finds_a_missing_pin(box):
    opencode(box)
    assert faults(checks(box, "--ci")) == [("MJ603", "config.toml", 3)]
    lock_opencode(box)
    assert faults(checks(box, "--ci")) == []


def test_watch_follows_the_lock(box):
    def is_applied():
        return box.mj("plan", "--check", status=None).returncode == 0

    opencode(box)
    lock_opencode(box)
    with start(box, "watch") as watch:
        try:
            until(is_applied)
            lock_opencode(box, more={"package": "more@1.0.0", "integrity": f"sha512-{'B' * 86}=="})
            until(is_applied)
        finally:
            watch.terminate()
