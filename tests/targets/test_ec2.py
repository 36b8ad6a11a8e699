"""The look-up of an EC2 machine, against moto's server. Its instances are all one sshd."""

import boto3
import httpx
import pytest
from moto.server import ThreadedMotoServer

from tests.logins.world import with_prelude
from tests.support.sandbox import write
from tests.targets.conftest import PROFILE, actions, session

REGION = "eu-west-1"
MACHINE = f"""
[targets.cloud]
kind = "bare"
machine = "cloud"
[machines.cloud]
kind = "aws-ec2"
region = "{REGION}"
launch_template = "agents"
"""


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


class Cloud:
    def __init__(self, box, network, far):
        self.box, self.network, self.far = box, network, far
        self.ec2 = boto3.Session(region_name=REGION).client("ec2")
        data = {"ImageId": "ami-12345678", "InstanceType": "t3.micro"}
        self.templates = {
            name: self.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)[
                "LaunchTemplate"
            ]["LaunchTemplateId"]
            for name in ("agents", "others")
        }
        self.ec2.create_launch_template_version(
            LaunchTemplateName="agents", LaunchTemplateData=data
        )
        self.declare()

    def declare(self, keys="", template="agents"):
        machine = MACHINE.replace("agents", template)
        # The scratch ssh config sends every name to loopback.
        reach = f'ssh_user = "{self.far.user}"\nssh_args = ["-p", "{self.far.port}"]\n'
        self.box.config(PROFILE + session("there", "cloud") + machine + reach + keys)

    def launch(self, template="agents", version="1"):
        chosen = {"LaunchTemplateName": template, "Version": version}
        return self.ec2.run_instances(LaunchTemplate=chosen, MinCount=1, MaxCount=1)["Instances"][0]

    def reached(self):
        """The address that an apply connects to."""
        self.box.apply()
        return self.network.log.read_text().splitlines()[-1].partition(" -- ")[2].split()[0]

    def refusal(self):
        reply = self.box.json("apply", "--yes", status=1)
        assert ("there", "cloud", "blocked") in actions(reply)
        (found,) = reply["diagnostics"]
        assert found["code"] == "MJ801"
        return found["cause"]


@pytest.fixture
def cloud(box, network, far, source, endpoint, monkeypatch):
    box.env |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(box.home / ".aws/config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(box.home / ".aws/credentials"),
        "AWS_ACCESS_KEY_ID": "made-up-id",
        "AWS_SECRET_ACCESS_KEY": "made-up-aws-secret",
    }
    monkeypatch.setattr("os.environ", dict(box.env))
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    httpx.post(f"{endpoint}/moto-api/reset")
    return Cloud(box, network, far)


def test_a_running_instance_of_the_template_gets_the_session_and_no_aws_key(box, cloud):
    cloud.launch("others")
    cloud.ec2.stop_instances(InstanceIds=[cloud.launch()["InstanceId"]])
    assert "no running instance of the launch template `agents`" in cloud.refusal()
    instance = cloud.launch()
    assert cloud.reached() == instance["PublicDnsName"]
    assert "AWS_" not in box.mj("exec", "there", "--", "env").stdout


def test_the_template_can_be_named_by_id_with_a_version_and_another_address(cloud):
    _, newer = cloud.launch(), cloud.launch(version="2")
    keys = 'launch_template_version = "$Latest"\naddress_source = "private-ip"'
    cloud.declare(keys, cloud.templates["agents"])
    assert cloud.reached() == newer["PrivateIpAddress"]


def test_homes_stay_with_their_instance_for_as_long_as_it_exists(cloud):
    first = cloud.launch()
    assert cloud.reached() == first["PublicDnsName"]
    second = cloud.launch()
    cloud.ec2.stop_instances(InstanceIds=[first["InstanceId"]])
    assert f"{first['InstanceId']}, which is stopped" in cloud.refusal()
    cloud.ec2.terminate_instances(InstanceIds=[first["InstanceId"]])
    assert cloud.reached() == second["PublicDnsName"]


def test_the_aws_profile_is_used(box, cloud):
    instance = cloud.launch()
    cloud.declare('aws_profile = "fleet"')
    assert "ProfileNotFound" in cloud.refusal()
    keys = "[fleet]\naws_access_key_id = made-up\naws_secret_access_key = made-up\n"
    write(box.home / ".aws/credentials", keys)
    assert cloud.reached() == instance["PublicDnsName"]


def test_without_boto3_the_extra_is_named(box, cloud):
    done = box.run(*with_prelude("import sys; sys.modules['boto3'] = None"), "plan", status=1)
    assert ".[aws]" in done.stderr
