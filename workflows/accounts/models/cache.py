"""What each profile or server last advertised. Nothing that is staged depends on it."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from pydantic import TypeAdapter, ValidationError

from mj.providers.acp_options import Choice
from mj.reconciler import caches
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.project import Project
from mj.renderers.draft import Draft
from mj.schema.values import canonical

FRESH_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Offer:
    # The model and effort that a new session starts with.
    model: str | None
    effort: str | None
    models: list[Choice]
    login_methods: list[Choice]
    observed_at: float
    # By model, for the current one and those that were asked about.
    efforts: dict[str, list[Choice]] = field(default_factory=dict)
    # Keyed digests of the settings, and of the program and account, that gave this answer.
    settings: str = ""
    source: str = ""

    @property
    def is_fresh(self) -> bool:
        return 0 <= time.time() - self.observed_at < FRESH_SECONDS


_STORED = TypeAdapter(Offer)


def settings_digest(project: Project, draft: Draft) -> str:
    """Of what decides the answer. `models` does not, and neither does a harness's own state."""
    settings = [doc.value for doc in draft.documents.values() if not doc.rules.policies.get(())]
    profile = draft.profile
    parts = [profile.kind, str(draft.home), profile.environment, draft.models, settings]
    return digest(project.key, canonical(parts))


def load(project: Project, name: str) -> Offer | None:
    with suppress(ValidationError):
        return _STORED.validate_python(caches.read(project, _file(name)))
    return None


def save(project: Project, name: str, offer: Offer) -> None:
    caches.write(project, _file(name), asdict(offer))


def _file(name: str) -> str:
    return f"models-{digest(b'', name)[:16]}.json"
