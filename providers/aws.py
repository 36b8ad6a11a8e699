"""boto3, which is an extra and slow to import."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

EXTRA_REMEDY = "Install mj with its `aws` extra, as `mj-reconciler[aws]`."
# The text of any other error can quote a signed request, or the output of a credential process.
_PLAIN = ("AccessDenied", "ValidationError", "MalformedPolicyDocument", "PackedPolicyTooLarge")


class Failed(Exception):
    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(f"{code}: {message[:400]}" if message and code in _PLAIN else code)
        self.code = code


@contextmanager
def session(profile: str | None, region: str | None, timeout: float) -> Iterator[Any]:
    """Raises ImportError without the extra, and Failed for whatever goes wrong inside."""
    import boto3
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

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
        if "mfa_serial" in core.get_scoped_config():
            raise Failed("the AWS profile needs an MFA code, and mj asks for none")
        yield boto3.Session(botocore_session=core, region_name=region)
    except ClientError as error:
        said = error.response.get("Error", {})
        raise Failed(said.get("Code") or "ClientError", said.get("Message") or "") from None
    # botocore passes on what a credential process or a reply of another shape makes it raise.
    except (BotoCoreError, OSError, ValueError, LookupError, RuntimeError) as error:
        raise Failed(type(error).__name__) from None
