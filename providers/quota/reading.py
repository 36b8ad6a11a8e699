"""What a service said of a quota, and the lenient parsing that its replies need."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

USAGE_PRICED, UNPUBLISHED = "API", "n/a"
HOUR, DAY, WEEK = 3600, 86400, 604800
_MAX_WINDOWS = 32


@dataclass(frozen=True)
class Window:
    """Its fields are those of Mjolnir's quota report."""

    label: str
    remaining_percent: int
    duration_seconds: int | None = None
    # Set if it limits one model, and not the whole account.
    model_scope: str | None = None
    used: int | None = None
    limit: int | None = None
    resets_at_epoch_seconds: int | None = None


@dataclass(frozen=True)
class Reading:
    windows: tuple[Window, ...] = ()
    extra: str | None = None
    banked_resets: int | None = None


class NotRead(Exception):
    """The message is mj's own, and never quotes a reply."""

    def __init__(self, reason: str, remedy: str = "Try again later.") -> None:
        super().__init__(reason)
        self.remedy = remedy


class SignedOut(NotRead):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, "Sign in again with `mj login`, or check the profile's key.")


class RateLimited(NotRead):
    def __init__(self, retry_after: float | None) -> None:
        super().__init__("the service is limiting requests")
        self.retry_after = retry_after


def reading(
    windows: Iterable[Window | None], extra: str | None = None, banked: float | None = None
) -> Reading:
    """Of windows with one label, the first counts."""
    unique: dict[str, Window] = {}
    for found in filter(None, windows):
        unique.setdefault(found.label, found)
    if not unique:
        raise NotRead("the reply holds no quota")
    ordered = sorted(
        unique.values(), key=lambda w: (w.model_scope or "", w.duration_seconds or float("inf"))
    )
    return Reading(tuple(ordered[:_MAX_WINDOWS]), extra, _whole(banked))


def window(
    length: float | str | None,
    percent_used: Any,
    resets: Any,
    *,
    scope: Any = None,
    used: float | None = None,
    limit: float | None = None,
) -> Window | None:
    """`length` is in seconds, or else a label. Counts outrank `percent_used`, which is rounded."""
    percent = 100 * used / limit if limit and used is not None else amount(percent_used)
    if percent is None:
        return None
    seconds = None if isinstance(length, str) else _whole(length) or None
    label = length if isinstance(length, str) else _label(seconds)
    model = None
    if scope is not None:
        model = scope if isinstance(scope, str) and re.fullmatch(r"[\w .-]{1,32}", scope) else "?"
        label = f"{label} ({model})"
    left = round(max(100 - percent, 0))
    return Window(label, left, seconds, model, _whole(used), _whole(limit), moment(resets))


def _label(seconds: int | None) -> str:
    if not seconds:
        return "Limit"
    if seconds == WEEK:
        return "Week"
    if 28 * DAY <= seconds <= 31 * DAY:
        return "Month"
    if seconds % HOUR:
        return f"{seconds / 60:g}min"
    return f"{seconds // HOUR}H" if seconds % DAY else f"{seconds // DAY}D"


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def amount(value: Any) -> float | None:
    """A count or a share, which some services write as text."""
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 <= (found := float(value)) < 1e18:
            return found
    return None


def spent(limit: float | None, used: Any, remaining: Any) -> float | None:
    if (found := amount(used)) is None and limit and (left := amount(remaining)) is not None:
        return max(limit - left, 0)
    return found


def moment(value: Any) -> int | None:
    """From RFC 3339, or from seconds or milliseconds since 1970."""
    if (seconds := amount(value)) is None:
        with suppress(TypeError, ValueError, OverflowError):
            parsed = datetime.fromisoformat(value)
            seconds = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    elif seconds > 1e11:
        seconds /= 1000
    return int(seconds) if seconds and 0 < seconds < 1e11 else None
