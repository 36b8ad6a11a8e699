"""The clients of the services that say how much of a subscription is left."""

from mj.providers.quota import claude, codex, grok, kimi, muse
from mj.providers.quota.asking import Account, Probe
from mj.providers.quota.reading import UNPUBLISHED, USAGE_PRICED

_LOCATORS = {
    "claude": claude.locate,
    "codex": codex.locate,
    "grok": grok.locate,
    "kimi": kimi.locate,
    "muse": muse.locate,
}


def locate(account: Account) -> Probe | str:
    """How to ask, or the note of an account that has no quota. Raises NotRead."""
    if locator := _LOCATORS.get(account.kind):
        return locator(account)
    return USAGE_PRICED if account.kind == "dsh" else UNPUBLISHED
