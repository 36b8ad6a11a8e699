"""The reconcile loop of `mj watch`, `mj run` and `mj exec`.

Files, logins, renewals and AWS each have a thread, so that a slow provider never delays a rotation.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from mj.reconciler import aws
from mj.reconciler.apply import Terms, apply
from mj.reconciler.lane import Lane
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.news import News, Teller
from mj.reconciler.patrol import Patrol
from mj.reconciler.plan import Plan
from mj.reconciler.project import write_failure
from mj.reconciler.sites import site_in
from mj.reconciler.state import HomeId
from mj.reconciler.survey import Survey
from mj.reconciler.watcher import Watcher
from mj.schema.config import Session
from mj.schema.diagnostics import Diagnostic, Fault, Rule, has_errors
from mj.schema.facts import Network
from mj.schema.locations import LOCAL_FILE, LOCK_FILE, SECRETS_FILE

FULL_PASS_SECONDS = 60
# A file that is being saved gets this long between two writes.
_QUIET_SECONDS = 0.2
# Work for a lane, besides the names of profiles and the paths of logins.
_EVERYTHING, _ROSTER = "*", "?"


class Loop:
    def __init__(
        self,
        survey: Survey,
        terms: Terms | None,
        tell: Callable[[News], None],
        on_crash: Callable[[], None] = lambda: None,
    ) -> None:
        """With no `terms`, only logins are kept in step. Both callbacks come from any thread."""
        self._online = survey.network is not Network.OFFLINE
        network = Network.FAMILIAR if survey.network is Network.REFRESH else survey.network
        self._survey, self._terms = replace(survey, network=network), terms
        self._teller = Teller(tell)
        # The sessions that were wanted at the last full pass.
        self._roster: list[Session] = []
        self._claims: dict[str, Claim] = {}
        self._holders: dict[HomeId, aws.Holder] = {}
        # By profile: the paths that it is made from, and its passes in a row that have failed.
        self._sources: dict[str, frozenset[str]] = {}
        self._failures: dict[str, int] = {}
        # What to do when a path changes.
        self._triggers: dict[str, list[tuple[Lane, str]]] = {}
        self._files = Lane(partial(self._attempt, self._reconcile), on_crash, _QUIET_SECONDS)
        self._logins = Lane(partial(self._attempt, self._sync_logins), on_crash)
        self._renewals = Lane(partial(self._attempt, self._renew), on_crash)
        self._aws = Lane(partial(self._attempt, self._renew_aws), on_crash)
        self._lanes = self._files, self._logins, self._renewals, self._aws
        self._watcher = Watcher(self._on_change, self._on_polling)
        self._patrol = Patrol(self._on_change, lambda: self._files.schedule(_EVERYTHING))

    def start(self, plan: Plan | None = None) -> None:
        """`plan` is what has just been applied and reported, if anything has."""
        if plan:
            self._learn(plan)
            self._teller.already_told(plan.diagnostics)
        else:
            # The first pass may be refused, and logins must stay in step even so.
            project = self._survey.project
            rows = project.state.sessions().items()
            named = [
                home for home, row in rows if row.status != "retired" and not self._survey.names
            ]
            self._claims = dict.fromkeys(map(project.home, named), Claim(None))
        self._files.schedule(_EVERYTHING)
        for lane in self._lanes:
            lane.thread.start()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside, the loop holds no lock that another mj could be waiting for."""
        with ExitStack() as held:
            for lane in self._lanes:
                held.enter_context(lane.busy)
            yield

    def stop(self) -> None:
        """Finishes the work in hand, and syncs the logins once more."""
        for lane in self._lanes:
            lane.close()
        for lane in self._lanes:
            if lane.thread.is_alive():
                lane.thread.join()
        self._watcher.close()
        self._patrol.close()
        self._attempt(self._sync_logins, {_EVERYTHING})

    def wake(self) -> None:
        self._files.schedule(_EVERYTHING)

    def last_pass(self) -> None:
        self._attempt(self._apply, {_EVERYTHING})

    def _attempt(self, work: Callable[[set[str]], None], names: set[str]) -> None:
        found: list[Diagnostic] = []
        try:
            work(names)
        except Fault as failure:
            found = failure.diagnostics
        except OSError as error:
            found = [write_failure(error, "a pass failed")]
        self._teller.faults(work.__name__, found)

    def _on_change(self, paths: set[str]) -> None:
        for path in paths:
            for lane, name in self._triggers.get(path, ()):
                lane.schedule(name)

    def _on_polling(self) -> None:
        cause = "file events are not available, so mj polls for changes"
        remedy = "On Linux, raise fs.inotify.max_user_watches and max_user_instances."
        self._teller.faults("watcher", [Diagnostic(Rule.POLLING, cause, remedy)])

    def _reconcile(self, names: set[str]) -> None:
        self._files.schedule(_EVERYTHING, FULL_PASS_SECONDS)
        try:
            self._apply(names)
        finally:
            self._renewals.schedule(_EVERYTHING)
            self._aws.schedule(_EVERYTHING)
            self._arm()

    def _apply(self, names: set[str]) -> None:
        if not self._terms:
            return
        survey, before = self._survey, self._survey.project
        terms = replace(self._terms, last_good=not self._reload_config())
        roster = survey.selection().wanted()
        whole = _EVERYTHING in names or survey.project is not before or roster != self._roster
        chosen = [session.id for session in roster if session.profile in names]
        if not whole and not chosen:
            return
        part = replace(survey, names=survey.names if whole else chosen, outcomes={})
        plan = apply(part, terms)
        if part.project is not survey.project:
            survey.project = part.project
            self._files.schedule(_EVERYTHING)
        self._roster = roster
        self._learn(plan, whole=whole)
        self._teller.plan(plan, whole=whole)

    def _reload_config(self) -> bool:
        """False if the config has become one that does not load."""
        broken = []
        try:
            if self._survey.project.config_changed():
                self._survey.project = self._survey.project.reopen()
        except Fault as failure:
            broken = [
                replace(found, remedy=f"{found.remedy} The last good config stays in force.")
                for found in failure.diagnostics
            ]
        self._teller.faults("config", broken)
        return not broken

    def _learn(self, plan: Plan, *, whole: bool = True) -> None:
        """Note what to watch, and when to try a blocked profile again."""
        self._claims = ({} if whole else self._claims) | self._survey.claims(plan)
        self._holders = aws.holders(self._survey.project, plan, self._holders)
        profiles = {entry.profile for entry in plan.sessions}
        # The patrol tells when a host is back.
        blocked = {s.profile for s in plan.sessions if s.action == "blocked" and not s.unreachable}
        if whole:
            self._sources = {name: self._sources[name] for name in profiles & self._sources.keys()}
        self._sources |= {
            entry.profile: entry.compiled.desired.sources
            for entry in plan.sessions
            if entry.compiled
        }
        for name in profiles - blocked:
            self._failures.pop(name, None)
        for name in blocked:
            faulty = {str(d.place.file) for d in plan.diagnostics if d.profile == name and d.place}
            self._sources[name] = self._sources.get(name, frozenset()) | faulty
            self._failures[name] = self._failures.get(name, 0) + 1
            self._files.schedule(name, 2 ** min(self._failures[name], 6))

    def _arm(self) -> None:
        project = self._survey.project
        config, logins = project.config, Logins(project)
        synced = logins.files(self._holdings())
        wanted = [(self._logins, path, path) for path in synced]
        if self._terms:
            beside = (
                config.path,
                *(config.folder / name for name in (LOCAL_FILE, SECRETS_FILE, LOCK_FILE)),
            )
            # A first sign-in is not in any ledger yet, so it takes an apply.
            first = logins.files(self._claims) - synced
            paths = {
                _EVERYTHING: {*map(str, beside), *map(os.path.realpath, beside), *first},
                # Where `mj new` and `mj close` show.
                _ROSTER: {str(project.state.path)},
                **self._sources,
            }
            wanted += [(self._files, name, path) for name in paths for path in paths[name]]
        triggers: dict[str, list[tuple[Lane, str]]] = {}
        for lane, name, path in wanted:
            triggers.setdefault(path, []).append((lane, name))
        self._triggers = triggers
        self._watcher.watch(path for path in triggers if not site_in(path))
        self._patrol.watch(project.sites, self._claims, filter(site_in, triggers))

    def _holdings(self) -> dict[str, Claim]:
        """Only an apply gives a home a login: an older claim could refill one just retired."""
        return {home: replace(claim, slots=None) for home, claim in self._claims.items()}

    def _sync_logins(self, paths: set[str], *, renew: bool = False) -> None:
        only = None if _EVERYTHING in paths else paths
        report = Logins(self._survey.project).sync(self._holdings(), only=only, renew=renew)
        # A login that is due and cannot be renewed must not keep a core busy.
        pause = 0.05 if self._online and not has_errors(report.diagnostics) else 5
        self._renewals.schedule(_EVERYTHING, max(report.next_due - time.time(), pause))
        self._teller.logins(report, whole=only is None)

    def _renew(self, paths: set[str]) -> None:
        self._sync_logins(paths, renew=self._online)

    def _renew_aws(self, _: set[str]) -> None:
        if self._online and self._holders:
            pause, failures = aws.renew_due(self._survey.project, list(self._holders.values()))
            self._aws.schedule(_EVERYTHING, pause)
            if failures:
                raise Fault(*failures)
