"""Reads the quotas for `mj watch`, on a thread of its own so that no login waits for it."""

from collections.abc import Callable
from contextlib import suppress

from mj.reconciler.lane import Lane
from mj.reconciler.news import News, Teller
from mj.reconciler.project import write_failure
from mj.reconciler.survey import Survey
from mj.schema.diagnostics import Fault, Rule
from mj.schema.facts import Network
lazy from mj.workflows.accounts import quota

# The first apply and renewals come first, and a watch that keeps restarting asks nobody.
_FIRST_AFTER_SECONDS = 60
_SAMPLE = "sample"


class Sampler:
    def __init__(
        self,
        survey: Survey,
        seconds: float,
        tell: Callable[[News], None],
        on_crash: Callable[[], None],
    ) -> None:
        """With `seconds` 0, or offline, it does nothing."""
        self._project, self._names, self._seconds = survey.project, survey.names, seconds
        self._teller = Teller(tell)
        self._lane = Lane(self._sample, on_crash)
        if seconds and survey.network is not Network.OFFLINE:
            self._lane.schedule(_SAMPLE, min(seconds, _FIRST_AFTER_SECONDS))

    def start(self) -> None:
        self._lane.thread.start()

    def stop(self) -> None:
        """Waits for the sample in hand, which may be renewing a login."""
        self._lane.close()
        self._lane.thread.join()

    def _sample(self, _: set[str]) -> None:
        found = []
        try:
            if names := [name for name in self._profiles() if quota.counts(self._project, name)]:
                fresh = min(self._seconds / 2, quota.FRESH_SECONDS)
                found = quota.read(self._project, names, Network.AS_NEEDED, fresh)[1]
        except Fault as failure:
            found = failure.diagnostics
        except OSError as error:
            found = [write_failure(error, "quota was not sampled")]
        # The loop reports blocked profiles.
        own = [d for d in found if d.rule is Rule.QUOTA_UNKNOWN or not d.profile]
        self._teller.faults("quota", own)
        self._lane.schedule(_SAMPLE, self._seconds)

    def _profiles(self) -> list[str]:
        # The loop reports a config that no longer loads, and keeps the last good one too.
        with suppress(Fault):
            if self._project.config_changed():
                self._project = self._project.reopen()
        wanted = Survey(self._project, self._names).selection().wanted()
        return [session.profile for session in wanted]
