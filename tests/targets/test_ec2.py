"""The look-up of an EC2 machine, against moto's server. Its instances are all one sshd."""

import pytest

from tests.logins.world import with_prelude
from tests.support.sandbox import write

pytestmark = pytest.mark.targets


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
