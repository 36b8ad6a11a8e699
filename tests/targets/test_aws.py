"""AWS credentials on an SSH host, against moto's server, with instance metadata switched off."""

import json
import re
import signal

import pytest

from mj.reconciler.host import locks
from tests.logins.world import background, with_prelude
from tests.support.agents import PROGRAMS
from tests.support.live import read, until
from tests.support.paths import TOOLS
from tests.support.provider import REPLY, responses_reply
from tests.support.sandbox import write
from tests.targets.aws import ARN, CODEX, MACHINE, OWN_ID, OWN_SECRET, signer
from tests.targets.support import session

pytestmark = pytest.mark.targets


ROLE, COPY = f'aws.role_arn = "{ARN}"\n', 'aws_credentials = "copy"\n'
CLAUDE = 'kind = "claude"\nenvironment.CLAUDE_CODE_USE_BEDROCK = "1"\n'


def test_a_launch_gets_a_role_session_of_its_own_that_allows_only_bedrock(box, far, aws):
    write(far.home / ".aws/credentials", "[mj]\naws_access_key_id=x\naws_secret_access_key=x\n")
    aws.apply(ROLE)
    assert "whether AWS gives" in box.mj("doctor", "--ci", "--json", status=None).stdout
    box.mj("doctor", "--offline", status=None)
    assert "MJ802" in box.mj("exec", "there", "--offline", "--", "true", status=1).stderr
    assert aws.asked == []

    assert [aws.identity()] == aws.issued == [aws.identity("--offline")]
    (asked,) = aws.asked
    assert (asked["RoleSessionName"], asked["RoleArn"], asked["by"]) == ("mj-there", ARN, OWN_ID)
    assert (asked["DurationSeconds"], asked.get("SourceIdentity")) == ("3600", None)
    (allowed,) = json.loads(asked["Policy"])["Statement"]
    assert "bedrock:InvokeModelWithResponseStream" in allowed["Action"]
    assert "bedrock-mantle:CreateInference" in allowed["Action"]
    harmless = "bedrock(-mantle)?:(Invoke|List|Get|CreateInference$)"
    assert all(re.match(harmless, action) for action in allowed["Action"])
    assert not aws.has_own_secret()
    assert {p.stat().st_mode & 0o777 for p in far.home.rglob(".mj-aws/*")} == {0o600}
    note = json.loads(read(next(far.home.rglob("aws.json"))))
    assert note["expires"] - note["due"] == pytest.approx(1800)
    box.mj("plan", "--check")


def test_the_table_and_the_profiles_login_shape_the_request(box, aws):
    write(box.home / ".aws/credentials", "[dev]\naws_access_key_id=dev\naws_secret_access_key=x\n")
    keys = 'aws.session_policy_arns = ["arn:aws:iam::aws:policy/A"]\naws.source_identity = true\n'
    more = session("s" * 64, "far")
    aws.apply(
        ROLE + keys + 'aws.duration_seconds = 900\nenvironment.AWS_PROFILE = "dev"', CODEX, more
    )
    assert [aws.identity()] == aws.issued
    asked = aws.asked[0]
    assert (asked["by"], asked["DurationSeconds"], asked.get("Policy")) == ("dev", "900", None)
    assert asked["PolicyArns.member.1.arn"] == "arn:aws:iam::aws:policy/A"
    assert asked["SourceIdentity"] == "mj-there"

    aws.apply(ROLE + "aws.session_policy = '{\"Statement\": []}'", CODEX, more)
    box.mj("exec", "s" * 64, "--", "true")
    assert aws.asked[1]["Policy"] == '{"Statement": []}'
    assert re.fullmatch("mj-s{52}-[0-9a-f]{8}", aws.asked[1]["RoleSessionName"])


def test_the_hosts_own_credentials_travel_only_when_asked_and_approved(box, aws):
    aws.apply("")
    assert OWN_SECRET not in box.mj("exec", "there", "--", "env").stdout
    aws.declare(COPY)
    for options in ((), ("--no-apply",)):
        refused = box.mj("exec", "there", *options, "--", "true", status=1)
        assert "$MJ_AWS_IDENTITY" in refused.stdout + refused.stderr
    assert not aws.has_own_secret()
    box.apply()
    assert (aws.identity(), aws.asked) == (OWN_ID, [])
    # The session has ended.
    box.apply()
    assert not aws.has_own_secret()


def test_a_refusal_stops_a_launch_and_doctor_sees_it_coming(box, aws):
    aws.apply(ROLE)
    aws.refusal = "AccessDenied", "dev is not authorized"
    told = box.mj("exec", "there", "--", "touch", box.root / "ran", status=1).stderr
    assert all(part in told for part in ("MJ802", "dev is not authorized", "sts:AssumeRole"))
    assert not (box.root / "ran").exists()
    aws.refusal = "SignatureDoesNotMatch", f"it quotes {OWN_SECRET}"
    report = box.mj("doctor", "--json", status=1).stdout
    assert "SignatureDoesNotMatch" in report
    assert OWN_SECRET not in report
    assert [asked["RoleSessionName"] for asked in aws.asked] == ["mj-there", "mj-doctor"]
    without = with_prelude("import sys; sys.modules['boto3'] = None")
    assert ".[aws]" in box.run(*without, "exec", "there", "--", "true", status=1).stderr


def test_run_renews_at_half_life_and_a_refusal_leaves_what_was_issued(aws):
    aws.apply(ROLE + "aws.duration_seconds = 4")
    with aws.running() as process:
        until(lambda: aws.held() in aws.issued[1:])
        aws.refusal = "AccessDenied", "no longer"
        until(lambda: len(aws.asked) > len(aws.issued) and aws.held() == aws.issued[-1])
    assert "no longer" in process.told
    assert aws.held() == aws.issued[-1]


def test_watch_renews_for_a_running_session_and_withdraws_with_the_table(box, aws):
    aws.apply(ROLE + "aws.duration_seconds = 4", CODEX, session("idle", "far"))
    with aws.running() as process:
        freeze(box, process)
        before = len(aws.issued)
        with background(box, "watch"):
            until(lambda: aws.held() in aws.issued[before + 1 :])
            aws.declare("")
            until(lambda: not aws.held())
    assert {asked["RoleSessionName"] for asked in aws.asked} == {"mj-there"}


def freeze(box, process):
    """Stops an mj at a moment when it does not hold the writer's lock."""
    with locks.exclusive(f"{box.data}/default/lock"):
        process.send_signal(signal.SIGSTOP)


def test_adding_a_role_withdraws_the_copy_even_if_aws_refuses(box, aws):
    aws.apply(COPY)
    aws.refusal = "AccessDenied", "not yet"
    with aws.running() as process:
        assert aws.has_own_secret()
        aws.declare(ROLE)
        until(lambda: not aws.held())
        assert aws.asked == []
        box.apply()
        aws.declare(ROLE + 'settings.model = "changed"')
        until(lambda: aws.asked and "changed" in read(box.staged("there") / "config.toml"))
        assert not aws.has_own_secret()
    assert "not yet" in process.told


def test_a_link_in_the_home_is_not_followed_and_gc_keeps_nothing(box, aws):
    aws.apply(COPY)
    (outside := box.root / "outside").mkdir()
    (box.staged("there") / ".mj-aws").symlink_to(outside)
    assert aws.identity() == OWN_ID
    assert not list(outside.iterdir())
    box.config(f"[profiles.work]\n{CODEX}")
    box.apply()
    assert not aws.has_own_secret()
    box.mj("gc", "--yes")
    assert not [p for p in box.data.rglob("*") if p.is_file() and b"up-aws-sec" in p.read_bytes()]


def test_an_ec2_session_starts_with_its_instance_role_and_a_notice(box, cloud):
    cloud.launch()
    text = (box.repo / "config.toml").read_text()
    box.config(text.replace('kind = "codex"\n', CODEX + COPY))
    box.apply()
    done = box.mj("exec", "there", "--", "env")
    assert "AWS_" not in done.stdout
    assert "the instance's role" in done.stderr


def test_doctor_gives_the_reason_for_each_target(box):
    profiles = {
        "good": CODEX,
        "openai": 'kind = "codex"\n',
        "keyed": CLAUDE + 'environment.AWS_BEARER_TOKEN_BEDROCK = { from_env = "B" }\n',
        "named": CODEX + 'settings.model_providers.amazon-bedrock-runtime.aws.profile = "a"\n',
    }
    targets = f"""{MACHINE}ssh_user = "u"
[targets]
here.kind = "bare"
box = {{ kind = "podman", image = "a" }}
own = {{ kind = "podman", image = "a", environment.AWS_PROFILE = "a" }}
"""
    box.config("".join(f"[profiles.{n}]\n{keys}{ROLE}" for n, keys in profiles.items()) + targets)
    said = {check["id"]: check for check in box.json("doctor", "--ci", status=None)}
    for name, status, words in (
        ("good.aws.box", "ready", "applies"),
        ("good.aws.here", "warning", "your own AWS files"),
        ("good.aws.cloud", "warning", "the instance's role"),
        ("good.aws.own", "warning", "the target's `environment` sets its own AWS_PROFILE"),
        ("openai.aws.box", "warning", "does not use Bedrock"),
        ("keyed.aws.box", "warning", "sets its own AWS_BEARER_TOKEN_BEDROCK"),
        ("named.aws.box", "warning", "config.toml sets its own aws.profile"),
    ):
        assert said[f"harness.{name}"]["status"] == status
        assert words in said[f"harness.{name}"]["detail"]


def test_doctor_counts_a_container_that_switches_bedrock_on(box):
    target = 'kind = "podman"\nimage = "a"\nenvironment.CLAUDE_CODE_USE_BEDROCK = "1"\n'
    box.config(f'[profiles.work]\nkind = "claude"\n{ROLE}[targets.pod]\n{target}')
    said = {check["id"]: check["status"] for check in box.json("doctor", "--ci")}
    assert said["harness.work.aws.pod"] == "ready"


def test_a_missing_region_is_explained(box, aws):
    box.config(f"[profiles.work]\n{CODEX}{ROLE}" + session("there", "far") + aws.far.tables)
    box.apply()
    assert "Set AWS_REGION" in box.mj("exec", "there", "--", "true", status=1).stderr


def signers(provider, suffix):
    return {signer(request) for request in provider.requests if request["path"].endswith(suffix)}


def test_the_real_codex_signs_with_the_roles_key_and_then_with_the_renewed_one(
    box, far, aws, provider
):
    def first_reply(request):
        del provider.routes["/responses"]
        # The second renewal comes when the first key expires.
        until(lambda: aws.held() in aws.issued[aws.issued.index(signer(request)) + 2 :])
        call = {"type": "function_call", "call_id": "1", "name": "none", "arguments": "{}"}
        return responses_reply(call)

    provider.routes["/responses"] = first_reply
    (far.login_bin / "codex").symlink_to(TOOLS / "codex")
    (far.login_bin / "node").symlink_to(TOOLS / "node")
    aws.apply(f"""{ROLE}aws.duration_seconds = 3
[profiles.work.settings.model_providers.amazon-bedrock-runtime]
base_url = "{provider.url}/v1"
[profiles.work.settings.features]
plugins = false
""")
    assert REPLY in box.mj("run", "there", "--", "exec", "--skip-git-repo-check", "hi").stdout
    first, second = signers(provider, "/responses")
    assert {first, second} <= set(aws.issued)


def test_the_real_claude_signs_with_the_roles_key(box, far, aws, provider):
    for name in PROGRAMS:
        (far.login_bin / name).symlink_to(TOOLS / name)
    provider.routes["stream"] = provider.routes["invoke"] = lambda _: (400, {"message": "seen"})
    variables = {
        "ANTHROPIC_BEDROCK_BASE_URL": provider.url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    aws.apply(ROLE + "".join(f'environment.{n} = "{v}"\n' for n, v in variables.items()), CLAUDE)
    box.mj("run", "there", "--", "-p", "hi", status=None)
    assert signers(provider, "/invoke-with-response-stream") == set(aws.issued)
