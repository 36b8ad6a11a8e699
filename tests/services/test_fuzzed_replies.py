"""Whatever a service, an agent or an archive holds gives a result or a plain refusal."""

import gzip
import io
import json
import os
import socket
import tarfile
import tempfile
import threading
import zipfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mj.providers import catalog, npm, sts
from mj.providers.acp_relay import Relay
from mj.providers.aws import Failed
from mj.providers.ec2 import NoInstance, find_instance
from mj.providers.http import Reply, Unreachable, exchange
from mj.providers.quota import asking, claude, codex, grok, kimi, muse, zai
from mj.providers.quota.reading import NotRead
from mj.reconciler.host import archives, runtimes
from mj.schema.facts import CatalogRequest
from mj.schema.profiles import AwsRole
from mj.schema.targets import Ec2Machine
from mj.workflows.accounts.quota.report import Report
from tests.support.acp_agent import StandIn
from tests.support.mutations import capped, mutations, quick
from tests.support.quota import RESET, RESET_TEXT, provider_settings, reply
from tests.support.registry import Registry, program, tarball
from tests.support.sandbox import write

EXAMPLES = int(os.environ.get("MJ_FUZZ_EXAMPLES", "30"))
WINDOW = {"used_percent": 1, "limit_window_seconds": 60, "reset_after_seconds": 5}
COUNTS = {"limit": "100", "remaining": "70", "resetTime": RESET_TEXT}
QUOTAS = {
    codex: {
        "additional_rate_limits": [{"limit_name": "A", "rate_limit": {"primary_window": WINDOW}}],
        "credits": {"balance": "1"},
        "rate_limit_reset_credits": {"available_count": 1},
    },
    claude: {
        "limits": [
            {"kind": "weekly_scoped", "percent": 1, "scope": {"model": {"display_name": "A"}}}
        ],
        "cedar_ember": {"eligible": True, "grants": [{"resets_left": 1, "ends_at": RESET}]},
    },
    kimi: {
        "limits": [{"window": {"duration": 5, "timeUnit": "TIME_UNIT_HOUR"}, "detail": COUNTS}],
        "usages": {"limit_7d": {"used_ratio": 0.3}},
    },
    grok: {"config": {"monthlyLimit": {"val": 9}, "used": {"val": 1}, "billingPeriodEnd": RESET}},
    muse: {},
    zai: {},
}
SERVER = '[profiles.a]\nkind = "codex"\n[[acp.servers]]\nid = "custom:acme"\ncommand = "acme"\n'
OPTIONS = [
    {"id": "mode", "currentValue": "full", "options": [{"value": "ask"}, {"value": "full"}]},
    {"id": "model", "currentValue": "a", "options": [{"options": [{"value": "b", "name": "B"}]}]},
]
OPENED = {
    "sessionId": "s",
    "configOptions": OPTIONS,
    "models": {"currentModelId": "a", "availableModels": [{"modelId": "b[low]"}]},
}


def on_provider(box, provider):
    write(box.home / "work/config.toml", provider_settings(provider.url))
    box.env["PLAN_KEY"] = "made-up"
    box.config('[profiles.work]\nkind = "codex"\nhome = "~/work"')


@pytest.mark.parametrize("service", QUOTAS, ids=lambda module: module.__name__.split(".")[-1])
def test_quota_reply(service):
    @quick(EXAMPLES)
    @given(mutations(reply(service.__name__.split(".")[-1], 20) | QUOTAS[service]))
    def check(raw):
        with patch.object(asking, "exchange", return_value=Reply(200, raw)), suppress(NotRead):
            report = Report("p", "h", 1, reading=service.parse(asking.request("", "")))
            json.dumps(report.fields(), allow_nan=False, ensure_ascii=False).encode()
            assert all(0 <= window.remaining_percent <= 100 for window in report.reading.windows)

    check()


@quick(2 * EXAMPLES)
@given(
    mutations({"models": [{"slug": "a", "description": "A", "extra": {"b": 1}}]})
    | mutations({"data": [{"id": "a", "owned_by": "acme"}], "has_more": True})
)
def test_catalog_is_one_that_any_parser_reads(raw):
    request = CatalogRequest("", dict, lambda: None)
    with (
        patch.object(catalog, "exchange", return_value=Reply(200, raw)),
        suppress(catalog.CatalogError),
    ):
        found = catalog.fetch_catalog(request, 1)
        json.dumps(found, allow_nan=False, ensure_ascii=False, indent=1).encode()


@pytest.mark.parametrize("last", ["c", None], ids=["full", "empty"])
def test_catalog_is_read_to_its_last_page(box, provider, last):
    def page(request):
        after = request["path"].partition("after_id=")[2]
        name = {"": "a/1", "a%2F1": "b", "b": "c"}.get(after)
        return 200, {"data": [{"id": name}] if name else [], "has_more": name != last}

    provider.routes["/models"] = page
    on_provider(box, provider)
    box.apply()
    staged = json.loads((box.staged("work") / "models.json").read_text())
    assert [model["slug"] for model in staged["models"]] == ["a/1", "b", "c"]


def test_reply_is_inflated_once_and_only_to_the_limit(box, provider):
    zipped = {"Content-Encoding": "gzip"}
    provider.routes["/small"] = lambda _: (200, gzip.compress(b"{}"), zipped)
    assert exchange("GET", f"{provider.url}/small", 30).body == b"{}"
    bomb = gzip.compress(bytes(17 << 20), 1)
    provider.routes["/models"] = lambda _: (200, bomb, zipped)
    on_provider(box, provider)
    assert "over 16 MiB" in capped(box, "plan", status=1).stderr
    provider.routes["/twice"] = lambda _: (
        200,
        gzip.compress(bomb),
        {"Content-Encoding": "gzip, gzip"},
    )
    assert exchange("GET", f"{provider.url}/twice", 30).body == bomb


def test_request_that_could_not_leave_in_time_is_known_unsent_and_stays_so(provider):
    given_up, connect, threads = threading.Event(), socket.create_connection, []

    def late(*arguments, **options):
        threads.append(threading.current_thread())
        given_up.wait()
        return connect(*arguments, **options)

    with patch("socket.create_connection", late):
        with pytest.raises(Unreachable) as failure:
            exchange("POST", provider.url, 0.5)
        given_up.set()
        for thread in threads:
            thread.join()
    assert (failure.value.sent, provider.requests) == (False, [])


def test_reply_that_trickles_is_hung_up_on():
    def trickle():
        with server.accept()[0] as peer, suppress(OSError):
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while not ended.wait(0.02):
                peer.sendall(b" ")

    ended = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        (serving := threading.Thread(target=trickle, daemon=True)).start()
        with pytest.raises(Unreachable, match="no reply") as failure:
            exchange("GET", f"http://127.0.0.1:{server.getsockname()[1]}", 1)
        serving.join(30)
        assert (failure.value.sent, serving.is_alive()) == (True, False)
    ended.set()


@quick(3 * EXAMPLES)
@given(mutations({"id": 1, "result": OPENED}), mutations({"id": "mj-00", "result": OPENED}))
def test_relay_outlives_any_message(opened, answer):
    editor, last = io.BytesIO(), b'{"method": "last"}\n'
    relay = Relay(io.BytesIO(), editor, {"mode": ["ask"]}, ["b"])
    relay.from_editor(io.BytesIO(opened + b'\n{"id": 1, "method": "session/new"}\n'))
    with patch("os.urandom", return_value=b"\0"):
        relay.from_agent(io.BytesIO(b"\n".join((opened, answer, last))))
    assert editor.getvalue().endswith(last)


def test_agent_is_heard_after_odd_lines(box):
    box.config(SERVER)
    agent = StandIn(box, "real")
    odd = ["[" * 5000, "9" * 5000, '{"id": [], "error": 1}', '{"method": 1, "params": 1}']
    lines = write(box.root / "odd", "\n".join([*odd, ""]))
    write(box.bin / "acme", f"#!/bin/sh\ncat {lines}\nexec {agent.path}", 0o755)
    assert "Big" in capped(box, "models", "--profile", "custom:acme").stdout


def test_line_that_never_ends_is_not_kept(box):
    box.config(SERVER)
    write(box.bin / "acme", "#!/bin/sh\nexec cat /dev/zero", 0o755)
    assert "without answering" in capped(box, "models", "--profile", "custom:acme", status=1).stderr


@quick(EXAMPLES)
@given(mutations({"packages": {"node_modules/a": {"version": "1", "integrity": "x", "os": ["a"]}}}))
def test_npm_lock(raw):
    with patch.object(
        npm, "_run", lambda *given: Path(given[2], "package-lock.json").write_bytes(raw)
    ):
        found = npm.resolve("npm", "a", "1", {})
    assert all(isinstance(one, str) for archive in found.values() for one in archive.get("os", []))


def install(raw, **recipe):
    """Whether it gave a program. Nothing is written outside the entry."""
    with tempfile.TemporaryDirectory() as root:
        integrity = runtimes._integrity(write(Path(root, "in/archive"), raw), "sha256")
        steps = {
            "command": "a",
            "program": None,
            "archives": {recipe.get("package", "."): integrity},
        }
        os.mkdir(f"{root}/entry")
        failure = runtimes.install_from(f"{root}/in", f"{root}/entry", "a", steps | recipe)
        assert os.listdir(root) == ["entry"]
        assert bool(runtimes.program(f"{root}/entry")) != bool(failure)
        return failure


@quick(EXAMPLES)
@given(mutations({"bin": {"a": "run"}, "engines": {"node": ">=22"}}))
def test_package_manifest(raw):
    failure = install(tarball({"package/package.json": raw, "package/run": ""}), package="a")
    assert failure in ("", "it holds no `a`")


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("bin/a"), program("a"), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@quick(2 * EXAMPLES)
@given(
    st.sampled_from([zipped(), *(tarball({"a": "a" * 99}, f"w:{way}") for way in ("xz", "bz2"))]),
    st.lists(st.tuples(st.integers(4, 300), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_archive_with_changed_bytes(raw, changes):
    changed = bytearray(raw)
    for at, byte in changes:
        changed[at % len(raw)] = byte
    install(bytes(changed))


def tar_of(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return buffer.getvalue()


PATHS = st.lists(st.sampled_from(["a", "b", "c", ".", ".."]), min_size=1, max_size=4).map("/".join)
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])


@quick(2 * EXAMPLES)
@given(st.lists(st.tuples(PATHS, KINDS, PATHS), max_size=6))
def test_archive_of_any_paths_and_links(members):
    install(tar_of(members))


def test_hard_link_and_links_that_loop_are_unpacked():
    members = [("real", tarfile.REGTYPE, ""), ("bin/a", tarfile.LNKTYPE, "real")]
    assert install(tar_of([*members, *((name, tarfile.SYMTYPE, ".") for name in "xyz")])) == ""


def test_archive_that_says_it_is_too_large_is_refused_unread(box):
    (member := tarfile.TarInfo("grok")).size = 5 << 30
    with Registry() as registry:
        box.config('[profiles.work]\nkind = "grok"\n' + registry.download(member.tobuf()))
        assert "over 4 GiB" in capped(box, "harness", "install", status=1).stderr


def test_archive_is_unpacked_only_to_the_limits(monkeypatch):
    monkeypatch.setattr(archives, "_MAX_BYTES", 1000)
    monkeypatch.setattr(archives, "_MAX_ENTRIES", 2)
    assert "when unpacked" in install(gzip.compress(b"#!" * 1000))
    assert "entries" in install(tarball(dict.fromkeys("abc", "")))


@pytest.fixture
def aws(box, provider):
    own = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up"}
    own |= {"AWS_ENDPOINT_URL": provider.url, "AWS_EC2_METADATA_DISABLED": "true"}
    with patch.dict(os.environ, box.env | own, clear=True):
        yield


@pytest.mark.parametrize("body", ["", "<html>Sign in<br></html>", "<a/>"])
def test_aws_reply_of_another_shape(aws, provider, body):
    provider.routes[""] = lambda _: (200, body)
    with pytest.raises(Failed, match=r"^\w+$"):
        sts.assume(AwsRole(role_arn="arn:aws:iam::123456789012:role/a"), "s", None, "us-east-1")
    machine = Ec2Machine(kind="aws-ec2", region="us-east-1", launch_template="a", ssh_user="a")
    with pytest.raises(NoInstance):
        find_instance(machine, "i-1")


def test_no_mfa_code_is_asked_for_a_source_profile(aws, box):
    settings = "[profile a]\nsource_profile = b\nrole_arn = a\n[profile b]\nmfa_serial = c\n"
    write(box.home / ".aws/config", settings + "role_arn = b\n")
    with pytest.raises(Failed, match="MFA"):
        sts.own("a", "us-east-1")


def test_mfa_device_of_a_profile_that_assumes_no_role_is_no_obstacle(aws, box):
    keys = "aws_access_key_id = of-b\naws_secret_access_key = made-up\n"
    write(box.home / ".aws/config", f"[profile b]\nmfa_serial = c\n{keys}")
    assert b"of-b" in sts.own("b", "us-east-1").document
