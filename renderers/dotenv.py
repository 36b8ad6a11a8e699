"""`.env` files in a profile's home."""

import io
from pathlib import Path
lazy import logging

lazy from dotenv import dotenv_values

from mj.renderers.draft import Draft
from mj.schema.documents import decode


def read_dotenv(draft: Draft, path: Path) -> dict[str, str | None]:
    if (raw := draft.read(path)) is None:
        return {}
    # The harnesses pass over a line that does not parse; so does mj, and as quietly.
    logging.getLogger("dotenv").setLevel(logging.ERROR)
    return dotenv_values(stream=io.StringIO(decode(raw, path)), interpolate=False)
