"""An AWS role and the GitHub token in the real Podman, on this machine and over SSH."""

import json
import shlex

import pytest

from tests.logins.world import background
from tests.support.batch import variables
from tests.support.live import read, until
from tests.targets.aws import ARN, OWN_SECRET
from tests.targets.support import TOKEN, everywhere

pytestmark = pytest.mark.targets


BEDROCK = {
    "kind": "codex",
    "settings": {"model_provider": "amazon-bedrock-runtime"},
    "environment": {"AWS_REGION": "eu-west-1"},
}
# Does what an SDK does, over and over.
FOLLOW = """
    env > variables
    while read key _ value; do
        [ "$key" != credential_process ] || process=$value
    done < "$AWS_CONFIG_FILE"
    while [ ! -e stop ]; do sh -c "$process" > found; sleep 0.2; done
"""


@everywhere
def test_a_role_is_issued_renewed_and_withdrawn(box, aws, podman, in_container, workspace):
    def found():
        return json.loads(read(workspace / "found") or "{}").get("AccessKeyId")

    box.env["GH_TOKEN"] = TOKEN
    in_container(BEDROCK | {"aws": {"role_arn": ARN, "duration_seconds": 4}}, github_token=True)
    with background(box, "exec", "boxed", "--", "sh", "-c", FOLLOW) as mj:
        until(lambda: found() in aws.issued[1:])
        in_container(BEDROCK, github_token=True)
        until(lambda: not (box.staged("boxed") / ".mj-aws").exists())
        (workspace / "stop").touch()
        assert mj.wait() == 0
    assert {asked["RoleSessionName"] for asked in aws.asked} == {"mj-boxed"}
    given = variables(printed := read(workspace / "variables"))
    assert (given["AWS_PROFILE"], given["GH_TOKEN"]) == ("mj", TOKEN)
    assert "credential.https://github.com.helper=" in shlex.split(given["GIT_CONFIG_PARAMETERS"])
    assert OWN_SECRET not in printed
    assert TOKEN not in podman.log.read_text()
