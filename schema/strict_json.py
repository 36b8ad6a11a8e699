"""JSON that another program wrote, and that mj may pass on to a harness."""

import json
from typing import Any

from mj.schema.documents import can_hold, numbers_in


def decode(raw: bytes | str) -> Any:
    """None unless any JSON parser would read it, and mj can walk it and write it again."""
    try:
        value = json.loads(raw if isinstance(raw, str) else raw.decode("utf-8-sig"))
        return value if all(can_hold("json", number) for number in numbers_in(value)) else None
    except ValueError, RecursionError:
        return None
