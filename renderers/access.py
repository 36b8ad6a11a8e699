"""Which of this machine's cloud credentials a session is to get, as far as the config says."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mj.renderers.harnesses.bedrock import OWN_CREDENTIALS, why_not_chain
from mj.renderers.runtimes import digest
from mj.schema.config import Config
from mj.schema.desired import Desired, Document
from mj.schema.diagnostics import Diagnostic, Place, Rule
from mj.schema.profiles import AwsRole, Profile
from mj.schema.secrets import AWS_GRANT, GITHUB_GRANT

ROLE, COPY = "role", "copy"


@dataclass(frozen=True)
class AwsAccess:
    # None for a copy of this machine's own credentials.
    role: AwsRole | None
    # The profile of this machine's AWS files.
    login: str | None = field(repr=False)
    region: str | None

    @classmethod
    def of(cls, profile: Profile, variables: Mapping[str, str]) -> AwsAccess:
        region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
        return cls(profile.aws, variables.get("AWS_PROFILE"), region)

    @property
    def kind(self) -> str:
        return ROLE if self.role else COPY


def asked_for(profile: Profile) -> str | None:
    return ROLE if profile.aws else profile.aws_credentials


def aws_place(config: Config, profile: str) -> Place | None:
    return config.place("profiles", profile, _key(config.profiles[profile]))


def _key(profile: Profile) -> str:
    return "aws" if profile.aws else "aws_credentials"


def aws_ignored(
    config: Config,
    name: str,
    target_name: str,
    documents: Mapping[str, Document],
    variables: Mapping[str, str],
) -> Diagnostic | None:
    """For a profile that asks for AWS credentials: why it gets none on this target, if so."""
    profile, target = config.profiles[name], config.targets[target_name]
    # A reference that is not resolved yet counts as set.
    written = {n: target.environment[n] for n in target.variable_names} | profile.environment
    variables = {**{n: v if isinstance(v, str) else "1" for n, v in written.items()}, **variables}
    # The profile's AWS_PROFILE is not among them: it names the login on this machine.
    own = [("profile", key) for key in OWN_CREDENTIALS if key in profile.environment]
    own += [("target", k) for k in (*OWN_CREDENTIALS, "AWS_PROFILE") if k in target.variable_names]
    if reason := why_not_chain(profile.kind, documents, variables):
        remedy = f"Remove `{_key(profile)}`, or have the harness use the chain."
    elif target.is_local:
        reason = "a session there reads your own AWS files"
        remedy = "Run it in a container or on an SSH host, or limit it through AWS_PROFILE."
    elif config.machines[target.machine].kind == "aws-ec2":
        reason, remedy = "a session there has the instance's role", "Limit that role instead."
    elif own:
        reason = "the {}'s `environment` sets its own {}".format(*own[0])
        remedy = "Remove one of them."
    else:
        return None
    cause = f"`{_key(profile)}` has no effect on the target `{target_name}`: {reason}"
    return Diagnostic(Rule.IGNORED, cause, remedy, aws_place(config, name), name)


def aws_access(config: Config, desired: Desired, target: str) -> AwsAccess | None:
    profile = config.profiles[desired.profile]
    if not asked_for(profile) or aws_ignored(
        config, desired.profile, target, desired.documents, desired.variables
    ):
        return None
    return AwsAccess.of(profile, desired.variables)


def grants(config: Config, desired: Desired, target: str) -> dict[str, str]:
    """What the session gets, in words that change whenever that does."""
    found = (
        {GITHUB_GRANT: "your token for github.com"} if config.targets[target].github_token else {}
    )
    if aws := aws_access(config, desired, target):
        terms = digest([aws.role and aws.role.model_dump(), desired.declared.get("AWS_PROFILE")])
        what = aws.role.role_arn if aws.role else "a copy of your own"
        found[AWS_GRANT] = f"{what} ({terms[:16]})"
    return found
