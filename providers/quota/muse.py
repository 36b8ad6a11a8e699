"""The windows of a Muse Code subscription."""

from mj.providers.quota.asking import VARIABLES, Account, Probe, request
from mj.providers.quota.reading import USAGE_PRICED, WEEK, NotRead, Reading, amount, reading, window
from mj.schema.values import Table, lookup, table_at

_BACKOFF = tuple(minutes * 60 for minutes in (30, 60, 120, 240, 360))


def locate(account: Account) -> Probe | str:
    for _, login in account.logins:
        stores = (login.record.get("storage"), lookup(login.record, "providers", "meta", "storage"))
        if login.is_key and "keychain" in stores:
            raise NotRead("Muse keeps this login in the Keychain", "Set `quota = false`.")
    if account.pays_by_key:
        return USAGE_PRICED
    held = account.signed_in()
    base = account.address(VARIABLES, "TBH_MINT_BASE_URL") or "https://api.meta.ai"
    url, token = f"{base}/muse-code/key", held[1].access_token

    def ask() -> Reading:
        # The request mints an API key, so it is made seldom, and only numbers leave the reply.
        return parse(request(url, token, body={"onboard": False}))

    return Probe("Meta", url, token, ask, held, spacing=600, backoff=_BACKOFF)


def parse(reply: Table) -> Reading:
    short, weekly = (table_at(reply, "subs_usage", name) for name in ("window", "weekly"))
    length = 60 * (amount(short.get("window_duration_mins")) or 0)
    return reading(
        window(seconds, part.get("used_percent"), part.get("resets_at"))
        for seconds, part in ((WEEK, weekly), (length, short))
    )
