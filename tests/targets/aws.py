"""AWS as moto's server plays it."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import parse_qsl

import boto3
import httpx

from tests.support.live import read
from tests.support.paths import MJ
from tests.support.sandbox import LOOPBACK_ONLY
from tests.targets.support import PROFILE, actions, session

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


ARN = "arn:aws:iam::123456789012:role/bedrock"
OWN_ID, OWN_SECRET = "made-up-id", "made-up-aws-secret"
CODEX = 'kind = "codex"\nsettings.model_provider = "amazon-bedrock-runtime"\n'
THERE = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "eu-west-1", **LOOPBACK_ONLY}
# What a real SDK in the session finds.
WHO = "import botocore.session as s; print(s.Session().get_credentials().access_key)"


class Aws:
    """Stands before moto, to record each request and to refuse, which moto never does."""

    def __init__(self, box, far, moto):
        self.box, self.far, self.moto = box, far, moto
        self.asked, self.issued, self.refusal = [], [], None

    def answer(self, request):
        signed = request["headers"]["authorization"]
        self.asked.append(dict(parse_qsl(request["body"]), by=signer(request)))
        if self.refusal:
            error = "<Code>{}</Code><Message>{}</Message>".format(*self.refusal)
            return 403, f"<ErrorResponse><Error>{error}</Error></ErrorResponse>"
        headers = {"authorization": signed, "content-type": request["headers"]["content-type"]}
        reply = httpx.post(self.moto, content=request["body"], headers=headers)
        self.issued += re.findall("<AccessKeyId>(.*?)<", reply.text)
        return reply.status_code, reply.content

    def declare(self, keys, harness=CODEX, more=""):
        variables = "".join(f'environment.{name} = "{value}"\n' for name, value in THERE.items())
        profile = f"[profiles.work]\n{harness}{variables}{keys}\n"
        self.box.config(profile + session("there", "far") + self.far.tables + more)

    def apply(self, *args):
        self.declare(*args)
        self.box.apply()

    def identity(self, *options):
        done = self.box.mj("exec", "there", *options, "--", sys.executable, "-c", WHO)
        return done.stdout.strip()

    def held(self):
        found = [read(path) for path in self.far.home.rglob(".mj-aws/session.json")]
        return json.loads(found[0])["AccessKeyId"] if any(found) else None

    def has_own_secret(self):
        files = [path for path in self.far.home.rglob("*") if path.is_file()]
        return any(OWN_SECRET.encode() in path.read_bytes() for path in files)

    @contextmanager
    def running(self):
        command = [MJ, "exec", "there", "--", "sh", "-c", "echo started; cat"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, env=self.box.env, text=True, **pipes) as process:
            try:
                assert process.stdout.readline() == "started\n", process.stderr.read()
                yield process
            finally:
                process.send_signal(signal.SIGCONT)
                process.told = process.communicate(timeout=30)[1]
        assert process.returncode == 0
        assert "Traceback" not in process.told


def signer(request):
    return re.search("Credential=([^/]+)", request["headers"]["authorization"])[1]
