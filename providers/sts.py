"""AWS credentials for a session: those of a role, or this machine's own."""

import hashlib
import json
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from mj.providers import aws
from mj.schema.profiles import AwsRole

_SECONDS = 10
_MAX_NAME = 64
# A copy is read again at least this often, since its source can change at any time.
_COPY_SECONDS = 300
_ACTIONS = {
    "bedrock": (
        *("InvokeModel", "InvokeModelWithResponseStream", "ListInferenceProfiles"),
        *("GetInferenceProfile", "ListFoundationModels", "GetFoundationModel"),
    ),
    # The endpoint of Codex's `amazon-bedrock` provider.
    "bedrock-mantle": ("CreateInference", "GetProject", "ListProjects"),
}
_ALLOWED = [f"{service}:{name}" for service, names in _ACTIONS.items() for name in names]
_BEDROCK_ONLY = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": _ALLOWED, "Resource": "*"}],
}


@dataclass(frozen=True)
class Issued:
    # In the form that a `credential_process` prints.
    document: bytes = field(repr=False)
    region: str | None
    # By this machine's clock.
    due: float
    expires: float


def assume(role: AwsRole, session_id: str, login: str | None, region: str | None) -> Issued:
    name = _role_session_name(session_id)
    asked: dict[str, Any] = {"RoleArn": role.role_arn, "RoleSessionName": name}
    if role.session_policy_arns:
        asked["PolicyArns"] = [{"arn": arn} for arn in role.session_policy_arns]
    if role.session_policy or not role.session_policy_arns:
        asked["Policy"] = role.session_policy or json.dumps(_BEDROCK_ONLY)
    if role.source_identity:
        asked["SourceIdentity"] = name
    now, life = time.time(), role.duration_seconds
    with aws.session(login, region, _SECONDS) as session:
        got = session.client("sts").assume_role(**asked, DurationSeconds=life)["Credentials"]
        keys = got["AccessKeyId"], got["SecretAccessKey"], got["SessionToken"], got["Expiration"]
        return Issued(_document(*keys), session.region_name, now + life / 2, now + life)


def own(login: str | None, region: str | None) -> Issued:
    with aws.session(login, region, _SECONDS) as session:
        if (found := session.get_credentials()) is None:
            raise aws.Failed("NoCredentialsError")
        keys, now = found.get_frozen_credentials(), time.time()
        # botocore has no public name for it.
        expiry: datetime | None = getattr(found, "_expiry_time", None)
        document = _document(keys.access_key, keys.secret_key, keys.token, expiry)
        life = expiry.timestamp() - now if expiry else 2 * _COPY_SECONDS
        return Issued(document, session.region_name, now + min(life / 2, _COPY_SECONDS), now + life)


def _role_session_name(session_id: str) -> str:
    if len(name := f"mj-{session_id}") <= _MAX_NAME:
        return name
    return f"{name[: _MAX_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _document(key: str, secret: str, token: str | None, expiry: datetime | None) -> bytes:
    fields = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": secret, "SessionToken": token}
    fields["Expiration"] = expiry and f"{expiry.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return json.dumps({name: value for name, value in fields.items() if value}).encode()
