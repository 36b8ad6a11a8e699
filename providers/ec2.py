"""Looks up the instance behind an `aws-ec2` machine. mj launches none."""

from typing import Any

from mj.providers import aws
from mj.schema.targets import Ec2Machine

_ADDRESSES = {
    "public-dns": "PublicDnsName",
    "public-ip": "PublicIpAddress",
    "private-dns": "PrivateDnsName",
    "private-ip": "PrivateIpAddress",
}
_VERSIONS = {"$Latest": "LatestVersionNumber", "$Default": "DefaultVersionNumber"}
_TAG = "tag:aws:ec2launchtemplate"


class NoInstance(Exception):
    """Its arguments say what is wrong with the machine, and what to do about it."""


def find_instance(machine: Ec2Machine, known: str | None) -> tuple[str, str]:
    """The id and address of the `known` instance while it exists, else of the oldest running."""
    try:
        with aws.session(machine.aws_profile, machine.region, machine.timeout) as session:
            instance = _choose(session.client("ec2"), machine, known)
            name = instance["InstanceId"]
    except ImportError:
        raise NoInstance("is on EC2, and boto3 is not installed", aws.EXTRA_REMEDY) from None
    except aws.Failed as error:
        remedy = "Check `region`, `launch_template`, `aws_profile` and your AWS credentials."
        raise NoInstance(f"could not be looked up: {error.code}", remedy) from None
    if not (address := instance.get(_ADDRESSES[machine.address_source])):
        why = f"is the instance {name}, which has no {machine.address_source}"
        raise NoInstance(why, "Set another `address_source`.")
    return name, address


def _choose(ec2: Any, machine: Ec2Machine, known: str | None) -> Any:
    def instances(filters: dict[str, str]) -> list[Any]:
        listed = [{"Name": name, "Values": [value]} for name, value in filters.items()]
        pages = ec2.get_paginator("describe_instances").paginate(Filters=listed)
        return list(filter(None, pages.search("Reservations[].Instances[]")))

    for instance in instances({"instance-id": known}) if known else ():
        if (state := instance["State"]["Name"]) == "running":
            return instance
        if state not in ("shutting-down", "terminated"):
            raise NoInstance(f"is the instance {known}, which is {state}", "Start it.")

    by = "LaunchTemplateIds" if machine.launch_template.startswith("lt-") else "LaunchTemplateNames"
    found = ec2.describe_launch_templates(**{by: [machine.launch_template]})["LaunchTemplates"]
    running = []
    for template in found:
        wanted = {f"{_TAG}:id": template["LaunchTemplateId"], "instance-state-name": "running"}
        if version := machine.launch_template_version:
            wanted[f"{_TAG}:version"] = str(template.get(_VERSIONS.get(version), version))
        running += instances(wanted)
    if not running:
        why = f"has no running instance of the launch template `{machine.launch_template}`"
        raise NoInstance(why, "Start one. mj launches no instances.")
    return min(running, key=lambda instance: (instance["LaunchTime"], instance["InstanceId"]))
