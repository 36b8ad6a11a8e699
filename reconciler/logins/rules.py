"""Decides which copy of a login is in force, and what becomes of the others. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mj.reconciler.logins.ledger import Ledger
from mj.reconciler.logins.store import Held, allows


@dataclass
class Verdict:
    winner: Held | None = None
    # The staged home that the winner comes from; None for the profile's own.
    source: str | None = None
    # Staged homes that take the winner, or give up their copy after a logout.
    followers: set[str] = field(default_factory=set)
    conflicts: set[str] = field(default_factory=set)
    # Logins that will be overwritten although they may still work.
    losers: list[Held] = field(default_factory=list)
    logged_out: bool = False
    # The winner may be a damaged form of the login that it replaces, which can then be put back.
    doubtful: bool = False
    # A copy that is in conflict may be a renewal all the same, and so have spent the token.
    contested: bool = False


def decide(ledger: Ledger, home: Held, copies: Mapping[str, Held], *, rotates: bool) -> Verdict:
    verdict = Verdict(logged_out=home.absent and ledger.housed)
    account, token = (home.account, home.token) if home.login else (ledger.account, ledger.token)
    seen, spent = set(ledger.seen), set(ledger.spent)

    def is_spent(held: Held) -> bool:
        return held.version in spent or held.token in spent

    whole = {
        held.login.access_token
        for held in (home, *copies.values())
        if held.login and held.token and not is_spent(held)
    }
    news: dict[str, Held] = {}
    for path, held in copies.items():
        copy, login = ledger.copies[path], held.login
        if home.login and not allows(copy.allows, home.login):
            # It may not follow, and what it holds is no longer in the home.
            if login and not login.partial and held.version != home.version:
                verdict.conflicts.add(path)
            else:
                verdict.followers.add(path)
        elif (
            not login
            or login.partial
            or held.version in seen
            or held.version == home.version
            or is_spent(held)
            or _is_stripped(held, whole)
        ):
            verdict.followers.add(path)
        elif held.unnamed:
            continue
        elif copy.conflict and not rotates:
            verdict.conflicts.add(path)
        elif not verdict.logged_out and _same(held, account, home) and allows(copy.allows, login):
            # No renewal drops the refresh token or the account.
            if rotates and ((token and not held.token) or (account and not held.account)):
                verdict.conflicts.add(path)
                verdict.contested |= held.token != token and copy.synced == home.version
            else:
                news[path] = held
        elif (
            rotates
            and copy.synced
            and _same(held, copy.account)
            and (verdict.logged_out or copy.account != account)
        ):
            # It renewed the login that the home has since given up.
            verdict.followers.add(path)
            verdict.losers.append(held)
        else:
            verdict.conflicts.add(path)
    if verdict.logged_out:
        return verdict

    contenders: dict[str | None, Held] = {}
    # Descent beats time: a home that has not moved is no rival to a copy that moved on from it.
    descend = all(ledger.copies[path].synced == home.version for path in news)
    is_sound = home.login and not is_spent(home) and not _is_stripped(home, whole)
    if is_sound and not (news and descend):
        contenders[None] = home
    contenders.update(news.items())
    if not contenders:
        contenders = _repairs(ledger, home, copies, account)
    if not contenders:
        return verdict

    verdict.source = max(contenders, key=lambda path: _issued(contenders[path]))
    winner = verdict.winner = contenders[verdict.source]
    for path, held in news.items():
        agrees = _same(held, winner.account, winner)
        (verdict.followers if agrees else verdict.conflicts).add(path)
    rivals = [held for path, held in contenders.items() if path not in verdict.conflicts]
    if home.login and not rotates:
        rivals.append(home)  # A sign-in in a session is a grant of its own, not a descendant.
    in_force = (held for held in (home, *copies.values()) if held.version == ledger.current)
    earlier = next(in_force, None)
    if earlier and not is_spent(earlier) and _may_be_damage(winner, earlier):
        rivals.append(earlier)
        verdict.doubtful = True
    verdict.losers += {
        held.version: held for held in rivals if held.version != winner.version
    }.values()
    return verdict


def _repairs(
    ledger: Ledger, home: Held, copies: Mapping[str, Held], account: str | None
) -> dict[str | None, Held]:
    """For a home that is damaged or holds a spent token: a copy of the generation in force."""
    for path, held in copies.items():
        if held.login and held.version == ledger.current and _same(held, account):
            return {path: held}
    return {None: home} if home.login else {}


def _same(held: Held, account: str | None, other: Held | None = None) -> bool:
    """Accounts that are not known count as the same, except that a key is no one's renewal."""
    if held.account and account:
        return held.account == account
    if other is None or other.login is None:
        return True
    return not other.login.is_key and not (held.login and held.login.is_key)


def _is_stripped(held: Held, whole: set[str]) -> bool:
    """It lacks the refresh token that its access token has elsewhere."""
    return bool(held.login and not held.token and held.login.access_token in whole)


def _may_be_damage(new: Held, old: Held) -> bool:
    """Whether `old` has a refresh token, and `new` looks like neither a renewal nor a sign-in."""
    if not (new.login and old.login and old.token) or new.token == old.token:
        return False
    if new.login.is_key:
        # A key's token is its whole record.
        tokens = (old.login.access_token, old.login.refresh_token)
        return any(token and token in new.login.access_token for token in tokens)
    is_poorer = not new.token or bool(old.account and not new.account)
    is_no_later = new.login.issued <= old.login.issued
    return is_poorer or (is_no_later and new.login.access_token == old.login.access_token)


def _issued(held: Held) -> float:
    return held.login.issued if held.login else 0


def advance(ledger: Ledger, home: Held, copies: Mapping[str, Held], verdict: Verdict) -> None:
    """Enter the verdict in the ledger. It is saved before any login is overwritten."""
    winner = verdict.winner
    ledger.housed |= bool(home.login)
    replaced = [
        (held.version, held.token)
        for held in verdict.losers
        if winner and _same(held, winner.account)
    ]
    ledger.seen += [held.version for held in verdict.losers if held.version]
    if winner and winner.version and winner.version != ledger.current:
        if _same(winner, ledger.account):
            replaced.append((ledger.current, ledger.token))
        ledger.seen.append(winner.version)
        ledger.current, ledger.token, ledger.sent = winner.version, winner.token, None
        ledger.suspect, ledger.rejected, ledger.renewed_at, ledger.retry_at = None, False, 0, 0
    if winner:
        ledger.account = winner.account or ledger.account
        ledger.spent += [
            mark
            for version, token in replaced
            if token and not verdict.doubtful
            for mark in (version, token)
            if mark and mark not in (winner.version, winner.token, *ledger.spent)
        ]
    for path, copy in ledger.copies.items():
        if path in copies:
            copy.conflict = path in verdict.conflicts
        # Whatever this copy holds next descends from the winner, even if the pass is cut short.
        if winner and path in copies and copies[path].version == winner.version:
            copy.synced, copy.account = winner.version, winner.account
