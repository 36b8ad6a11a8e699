"""Whether a harness signs its requests to Amazon Bedrock with AWS's chain of credentials."""

from collections.abc import Mapping

from mj.renderers.harnesses import harness_for
from mj.schema.desired import Document
from mj.schema.values import lookup, table_at

# By kind: the main settings file, and Bedrock's names among its providers.
_BEDROCK = {
    "codex": ("config.toml", ("amazon-bedrock", "amazon-bedrock-runtime")),
    "claude": ("settings.json", ("bedrock",)),
}
# With one of these, it signs with something else or not at all.
_INSTEAD = ("AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_SKIP_BEDROCK_AUTH")
OWN_CREDENTIALS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    *("AWS_DEFAULT_PROFILE", *_INSTEAD),
)


def why_not_chain(
    kind: str, documents: Mapping[str, Document], variables: Mapping[str, str]
) -> str | None:
    """Why credentials that mj puts into the chain would go unused, if they would."""
    file, names = _BEDROCK.get(kind, ("", ()))
    settings = documents[file].value if file in documents else {}
    chosen = (
        name for one in harness_for(kind).providers(settings, variables) for name in one.names
    )
    if not (provider := next((name for name in chosen if name in names), None)):
        return "the profile does not use Bedrock with AWS's credential chain"
    own = [name for name in (*OWN_CREDENTIALS, "AWS_PROFILE") if name in table_at(settings, "env")]
    own += ["awsCredentialExport"] * ("awsCredentialExport" in settings)
    own += ["aws.profile"] * bool(lookup(settings, "model_providers", provider, "aws", "profile"))
    return f"{file} sets its own {own[0]}" if own else None
