"""boto3, which is an extra and slow to import."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy import boto3
lazy import botocore.session
lazy from botocore.config import Config
lazy from botocore.exceptions import BotoCoreError, ClientError
lazy from botocore.parsers import ResponseParserError

EXTRA_REMEDY = "Add the `aws` extra: run `pip install '.[aws]'` in your clone of mj."
# The text of any other error can quote a signed request, or the output of a credential process.
_PLAIN = ("AccessDenied", "ValidationError", "MalformedPolicyDocument", "PackedPolicyTooLarge")
# What a credential process, or a reply of another shape, makes botocore raise.
_PASSED_ON = (
    OSError,
    ValueError,
    LookupError,
    RuntimeError,
    TypeError,
    AttributeError,
    OverflowError,
)


class Failed(Exception):
    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(f"{code}: {message[:400]}" if message and code in _PLAIN else code)
        self.code = code


@contextmanager
def session(profile: str | None, region: str | None, timeout: float) -> Iterator[Any]:
    """Raises ImportError without the extra, and Failed for whatever goes wrong inside."""
    limits = Config(
        connect_timeout=timeout,
        read_timeout=timeout,
        retries={"total_max_attempts": 2},
        # AWS is the judge of its own ranges.
        parameter_validation=False,
    )
    try:
        core = botocore.session.Session(profile=profile)
        core.set_default_client_config(limits)
        # boto3 would ask for the code on a terminal that may be a session's.
        if _needs_code(core.get_scoped_config(), core.full_config["profiles"]):
            raise Failed("the AWS profile needs an MFA code, and mj asks for none")
        yield boto3.Session(botocore_session=core, region_name=region)
    except ClientError as error:
        said = error.response.get("Error", {})
        code = str(said.get("Code") or "")
        raise Failed(
            code if re.fullmatch(r"[\w.]{1,80}", code) else "ClientError",
            str(said.get("Message") or ""),
        ) from None
    except (BotoCoreError, ResponseParserError, *_PASSED_ON) as error:
        raise Failed(type(error).__name__) from None


def _needs_code(profile: dict[str, Any], profiles: dict[str, Any]) -> bool:
    """botocore asks for one only to assume a role: its own, or that of a source profile."""
    for _ in profiles:
        if "mfa_serial" in profile and "role_arn" in profile:
            return True
        profile = profiles.get(str(profile.get("source_profile")), {})
    return False
