"""The rules of login sync: what each place holds in, and the verdict out.

A case starts from a home and the copies `one` and `two`, by default all last synced at `FIRST`.
"""

from dataclasses import replace

from mj.reconciler.logins.ledger import Copy, Ledger
from mj.reconciler.logins.rules import advance, decide
from mj.reconciler.logins.store import Held
from mj.schema.logins import Login, Slot
from tests.support.batch import cases


def held(name, issued, **fields):
    """A login whose digests are plain names."""
    login = Login({}, f"access-{name}", f"refresh-{name}", "work", issued=issued)
    login = replace(login, **fields)
    return Held(
        login=login, absent=False, version=name, token=login.refresh_token, account=login.account
    )


FIRST, SECOND, THIRD = held("first", 1), held("second", 2), held("third", 3)
BACKDATED = held("backdated", 0)
STRANGER = held("stranger", 9, account="other")
KEY = held("key", 9, account=None, is_key=True)
PARTIAL = held("partial", 9, refresh_token=None, partial=True)
STRIPPED = held("stripped", 1, access_token="access-first", refresh_token=None)
TOKENLESS = held("tokenless", 2, refresh_token=None)
NAMELESS = held("nameless", 2, account=None)
RETOKENED = held("retokened", 1, access_token="access-first")
NOTHING, DAMAGED = Held(), Held(absent=False)


class Sync:
    def __init__(self, *, rotates=True, allows=None, start=FIRST):
        self.rotates = rotates
        copies = {name: Copy(allows=allows) for name in ("one", "two")}
        self.ledger = Ledger(Slot("codex", "/home", "/home/auth.json", "auth.json"), copies=copies)
        self.run(start, start, start)

    def run(self, home, one, two):
        """One pass. Returns the verdict in words."""
        copies = {"one": one, "two": two}
        verdict = decide(self.ledger, home, copies, rotates=self.rotates)
        advance(self.ledger, home, copies, verdict)
        parts = {
            "wins": verdict.winner and f"{verdict.winner.version} of {verdict.source or 'home'}",
            "follow": " ".join(sorted(verdict.followers)),
            "conflict": " ".join(sorted(verdict.conflicts)),
            "set aside": " ".join(sorted(loser.version for loser in verdict.losers)),
        }
        flags = [flag for flag in ("logged_out", "doubtful", "contested") if getattr(verdict, flag)]
        return "; ".join([*(f"{label}: {text}" for label, text in parts.items() if text), *flags])


COLUMNS = ("home", "one", "two", "verdict")
UNCHANGED = "wins: first of home; follow: one two"
ONE_IN_CONFLICT = "wins: first of home; follow: two; conflict: one"


@cases(
    COLUMNS,
    nothing_moved=(FIRST, FIRST, FIRST, UNCHANGED),
    home_renewed=(SECOND, FIRST, FIRST, "wins: second of home; follow: one two"),
    copy_renewed=(FIRST, SECOND, FIRST, "wins: second of one; follow: one two"),
    descent_beats_time=(FIRST, BACKDATED, FIRST, "wins: backdated of one; follow: one two"),
    home_and_copy_alike=(SECOND, SECOND, FIRST, "wins: second of home; follow: one two"),
    two_copies=(FIRST, SECOND, THIRD, "wins: third of two; follow: one two; set aside: second"),
    home_later=(THIRD, SECOND, FIRST, "wins: third of home; follow: one two; set aside: second"),
    copy_later=(SECOND, THIRD, FIRST, "wins: third of one; follow: one two; set aside: second"),
)
def test_a_renewal_wins_wherever_it_was_made(home, one, two, verdict):
    assert Sync().run(home, one, two) == verdict


@cases(
    COLUMNS,
    copy_gone=(FIRST, NOTHING, FIRST, UNCHANGED),
    copy_damaged=(FIRST, DAMAGED, FIRST, UNCHANGED),
    copy_partial=(FIRST, PARTIAL, FIRST, UNCHANGED),
    copy_stripped=(FIRST, STRIPPED, FIRST, UNCHANGED),
    copy_renewed_to_no_token=(FIRST, TOKENLESS, FIRST, f"{ONE_IN_CONFLICT}; contested"),
    copy_renewed_to_no_account=(FIRST, NAMELESS, FIRST, f"{ONE_IN_CONFLICT}; contested"),
    home_renewed_to_no_token=(
        *(TOKENLESS, FIRST, FIRST),
        "wins: tokenless of home; follow: one two; set aside: first; doubtful",
    ),
    home_damaged=(DAMAGED, FIRST, FIRST, "wins: first of one; follow: one two"),
    home_stripped=(STRIPPED, FIRST, FIRST, "wins: first of one; follow: one two"),
    home_damaged_copy_renewed=(DAMAGED, FIRST, SECOND, "wins: second of two; follow: one two"),
    all_damaged=(DAMAGED, DAMAGED, NOTHING, "follow: one two"),
    only_the_token_changed=(
        *(FIRST, RETOKENED, FIRST),
        "wins: retokened of one; follow: one two; set aside: first; doubtful",
    ),
)
def test_damage_never_costs_the_good_login(home, one, two, verdict):
    assert Sync().run(home, one, two) == verdict


@cases(
    COLUMNS,
    copy_signed_in_elsewhere=(FIRST, STRANGER, FIRST, ONE_IN_CONFLICT),
    copy_took_a_key=(FIRST, KEY, FIRST, ONE_IN_CONFLICT),
    account_not_yet_named=(
        *(FIRST, replace(held("new", 2, account=None), unnamed=True), FIRST),
        "wins: first of home; follow: two",
    ),
    home_switched=(STRANGER, FIRST, FIRST, "wins: stranger of home; follow: one two"),
    home_switched_copy_renewed=(
        *(STRANGER, SECOND, FIRST),
        "wins: stranger of home; follow: one two; set aside: second",
    ),
    logout=(NOTHING, FIRST, FIRST, "follow: one two; logged_out"),
    logout_copy_renewed=(NOTHING, SECOND, FIRST, "follow: one two; set aside: second; logged_out"),
    logout_copy_elsewhere=(NOTHING, STRANGER, FIRST, "follow: two; conflict: one; logged_out"),
)
def test_only_the_home_changes_the_account(home, one, two, verdict):
    assert Sync().run(home, one, two) == verdict


@cases(
    COLUMNS,
    home_is_allowed=(SECOND, FIRST, FIRST, "wins: second of home; follow: one two"),
    home_is_not=(STRANGER, FIRST, NOTHING, "wins: stranger of home; follow: two; conflict: one"),
)
def test_a_profile_that_names_its_account(home, one, two, verdict):
    assert Sync(allows="wor*").run(home, one, two) == verdict


@cases(
    COLUMNS,
    in_a_copy=(SECOND, FIRST, SECOND, "wins: second of home; follow: one two"),
    in_the_home=(FIRST, SECOND, SECOND, "wins: second of one; follow: one two"),
    under_a_later_date=(
        *(SECOND, held("redated", 9, refresh_token="refresh-first"), SECOND),
        "wins: second of home; follow: one two",
    ),
)
def test_a_spent_login_that_is_put_back_loses(home, one, two, verdict):
    sync = Sync()
    sync.run(SECOND, SECOND, SECOND)
    assert sync.run(home, one, two) == verdict


def test_a_login_that_does_not_rotate_is_kept_when_a_session_signs_in_again():
    verdict = Sync(rotates=False).run(FIRST, SECOND, FIRST)
    assert verdict == "wins: second of one; follow: one two; set aside: first"


@cases(
    ("allows", "two", "verdict"),
    it_reaches_the_home=(None, NOTHING, "wins: first of one; follow: one two"),
    of_two_accounts_the_later=(None, STRANGER, "wins: stranger of two; follow: two; conflict: one"),
    unless_it_is_not_allowed=("wor*", STRANGER, "wins: first of one; follow: one; conflict: two"),
)
def test_a_first_sign_in_in_a_session(allows, two, verdict):
    assert Sync(allows=allows, start=NOTHING).run(NOTHING, FIRST, two) == verdict


def test_a_copy_that_missed_the_last_renewal_does_not_win_by_descent():
    sync = Sync()
    sync.run(THIRD, FIRST, THIRD)
    verdict = sync.run(THIRD, SECOND, THIRD)
    assert verdict == "wins: third of home; follow: one two; set aside: second"


def test_a_conflict_over_a_login_that_does_not_rotate_stays_until_it_is_settled():
    sync = Sync(rotates=False)
    assert sync.run(FIRST, STRANGER, FIRST) == ONE_IN_CONFLICT
    assert sync.run(FIRST, SECOND, FIRST) == ONE_IN_CONFLICT


def test_a_pass_that_was_cut_short_gives_the_same_winner_again():
    sync = Sync()
    first, again = (sync.run(FIRST, SECOND, FIRST) for _ in range(2))
    assert first == again == "wins: second of one; follow: one two"


@cases(
    ("home", "one", "current", "spent"),
    nothing_moved=(FIRST, FIRST, "first", set()),
    renewal=(FIRST, SECOND, "second", {"first", "refresh-first"}),
    two_renewals=(SECOND, THIRD, "third", {"first", "refresh-first", "second", "refresh-second"}),
    another_account=(STRANGER, FIRST, "stranger", set()),
    possible_damage=(FIRST, RETOKENED, "retokened", set()),
    same_token=(held("fresh", 2, refresh_token="refresh-first"), FIRST, "fresh", {"first"}),
)
def test_the_ledger_marks_as_spent_only_what_was_replaced(home, one, current, spent):
    sync = Sync()
    sync.run(home, one, FIRST)
    assert (sync.ledger.current, set(sync.ledger.spent)) == (current, spent)
