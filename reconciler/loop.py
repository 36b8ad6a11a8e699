"""The reconcile loop of `mj watch`, `mj run` and `mj exec`.

Files, logins and renewals each have a thread, so that a slow provider never delays a rotation.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from mj.reconciler.apply import Terms, apply
from mj.reconciler.gather import Network
from mj.reconciler.logins.grant import session_of
from mj.reconciler.logins.report import LoginReport
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.project import write_failure
from mj.reconciler.survey import Survey
from mj.reconciler.watcher import Watcher
from mj.schema.diagnostics import Diagnostic, Fault, Rule, has_errors
from mj.schema.locations import LOCAL_FILE, SECRETS_FILE

FULL_PASS_SECONDS = 60
# An editor or `git checkout` gets this long to finish, and at most the second figure in all.
_QUIET_SECONDS = 0.2
_MAX_SETTLING_SECONDS = 3
_EVERYTHING = "*"


@dataclass(frozen=True)
class News:
    """What one pass did. A standing fault is news only the first time."""

    sessions: list[SessionPlan] = field(default_factory=list)
    # (session, what happened to its login)
    logins: list[tuple[str, str]] = field(default_factory=list)
    renewed: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


class _Lane:
    """A set of things to do, and when to do them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}
        self._closed = False

    def schedule(self, name: str, seconds: float = 0) -> None:
        with self._changed:
            self._due[name] = min(self._due.get(name, float("inf")), time.monotonic() + seconds)
            self._changed.notify()

    def take(self, timeout: float = float("inf")) -> set[str]:
        """Waits for work. Empty after `timeout`, or once closed."""
        deadline = time.monotonic() + timeout
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                ready = {name for name, due in self._due.items() if due <= now}
                if ready or now >= deadline:
                    self._due = {name: due for name, due in self._due.items() if name not in ready}
                    return ready
                self._changed.wait(
                    min(deadline, now + FULL_PASS_SECONDS, *self._due.values()) - now
                )
        return set()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()


class Loop:
    def __init__(self, survey: Survey, terms: Terms | None, tell: Callable[[News], None]) -> None:
        """With no `terms`, only logins are kept in step."""
        network = Network.OFFLINE if survey.network is Network.OFFLINE else Network.AS_NEEDED
        self._survey, self._terms, self._tell = replace(survey, network=network), terms, tell
        self._claims: dict[str, Claim] = {}
        self._profiles: dict[str, list[str]] = {}
        self._sources: dict[str, set[str]] = {}
        self._login_files: set[str] = set()
        self._failures: dict[str, int] = {}
        self._standing: dict[str, set[Diagnostic]] = {}
        self._files, self._logins, self._renewals = _Lane(), _Lane(), _Lane()
        self._watcher = Watcher(self._on_change, self._on_polling)
        self._threads: list[threading.Thread] = []
        self._telling = threading.Lock()
        # Set when a thread has died of a fault in mj itself.
        self.crashed = threading.Event()

    def start(self, plan: Plan | None = None, delay: float = 0) -> None:
        """`plan` is what has just been applied and reported, if anything has."""
        if plan:
            self._learn(plan, full=True)
            self._standing["before"] = set(plan.diagnostics)
        self._files.schedule(_EVERYTHING, delay)
        for lane, work in (
            (self._files, self._reconcile_files),
            (self._logins, self._sync_logins),
            (self._renewals, self._renew),
        ):
            self._threads.append(threading.Thread(target=self._serve, args=(lane, work)))
            self._threads[-1].start()

    def stop(self) -> None:
        """Returns once the work in hand is done."""
        for lane in (self._files, self._logins, self._renewals):
            lane.close()
        for thread in self._threads:
            thread.join()
        self._watcher.close()

    def last_sync(self) -> None:
        self._attempt(self._sync_logins, {_EVERYTHING})

    def last_pass(self) -> None:
        self.last_sync()
        self._survey.network = Network.OFFLINE
        self._attempt(self._reconcile_files, {_EVERYTHING})

    def _serve(self, lane: _Lane, work: Callable[[set[str]], None]) -> None:
        try:
            while names := lane.take():
                self._attempt(work, names)
        except BaseException:
            self.crashed.set()
            raise

    def _attempt(self, work: Callable[[set[str]], None], names: set[str]) -> None:
        found: list[Diagnostic] = []
        try:
            work(names)
        except Fault as failure:
            found = failure.diagnostics
        except OSError as error:
            found = [write_failure(error, "a pass failed")]
        self._report(work.__name__, found)

    def _on_change(self, paths: set[str] | None) -> None:
        if paths is None:
            self._logins.schedule(_EVERYTHING)
            self._files.schedule(_EVERYTHING)
            return
        for path in paths:
            if path in self._login_files:
                self._logins.schedule(path)
            elif any(file.startswith(f"{path}/") for file in self._login_files):
                self._logins.schedule(_EVERYTHING)
            for source in (path, os.path.join(os.path.dirname(path), "")):
                for name in self._sources.get(source, ()):
                    self._files.schedule(name)

    def _on_polling(self) -> None:
        cause = "file events are not available, so mj polls for changes"
        remedy = "On Linux, raise fs.inotify.max_user_watches and max_user_instances."
        self._report("watcher", [Diagnostic(Rule.POLLING, cause, remedy)])

    def _reconcile_files(self, names: set[str]) -> None:
        deadline = time.monotonic() + _MAX_SETTLING_SECONDS
        while (
            self._claims
            and time.monotonic() < deadline
            and (more := self._files.take(_QUIET_SECONDS))
        ):
            names |= more
        self._files.schedule(_EVERYTHING, FULL_PASS_SECONDS)
        try:
            if self._terms:
                self._apply(names, self._terms)
        finally:
            self._arm()
            self._renewals.schedule(_EVERYTHING)

    def _apply(self, names: set[str], terms: Terms) -> None:
        survey, broken = self._survey, []
        try:
            if survey.project.config_changed():
                survey.project, names = survey.project.reopen(), {_EVERYTHING}
        except Fault as failure:
            broken = [
                replace(d, remedy=f"{d.remedy} The last good config stays in force.")
                for d in failure.diagnostics
            ]
        self._report("config", broken)

        full = _EVERYTHING in names
        chosen = [session for name in names for session in self._profiles.get(name, ())]
        if not full and not chosen:
            return
        part = replace(survey, names=survey.names if full else chosen, outcomes={})
        plan = apply(part, replace(terms, last_good=bool(broken)))
        if part.project is not survey.project:
            survey.project = part.project
            self._files.schedule(_EVERYTHING)
        self._learn(plan, full=full)

        changed = [entry for entry in plan.sessions if entry.pending or entry.set_aside]
        held = [_held(entry) for entry in plan.sessions if entry.risks and not entry.compiled]
        if changed:
            self._send(News(sessions=changed))
        for name in {entry.profile for entry in plan.sessions}:
            self._report(f"profile {name}", [d for d in plan.diagnostics if d.profile == name])
        self._report(
            "plan" if full else "part", [d for d in plan.diagnostics if not d.profile] + held
        )

    def _learn(self, plan: Plan, *, full: bool) -> None:
        """Note what to watch, and when to try a blocked profile again."""
        config = self._survey.project.config
        claims = {
            home: claim if claim.slots and self._terms else replace(claim, slots=None)
            for home, claim in self._survey.claims(plan).items()
        }
        self._claims = claims if full else self._claims | claims
        if full:
            self._profiles = {}
            for entry in plan.sessions:
                self._profiles.setdefault(entry.profile, []).append(entry.id)

        compiled = {entry.profile: entry.compiled for entry in plan.sessions if entry.compiled}
        sources = {path: names - compiled.keys() for path, names in self._sources.items()}

        def watch(name: str, paths: Iterable[str]) -> None:
            for path in paths:
                sources.setdefault(path, set()).add(name)

        beside = (config.path, config.folder / LOCAL_FILE, config.folder / SECRETS_FILE)
        watch(_EVERYTHING, [*map(str, beside), *map(os.path.realpath, beside)])
        for name, result in compiled.items():
            watch(name, result.desired.sources)
        for name in {entry.profile for entry in plan.sessions}:
            if any(entry.action == "blocked" for entry in plan.sessions if entry.profile == name):
                places = [d.place for d in plan.diagnostics if d.profile == name and d.place]
                watch(name, (str(place.file) for place in places))
                self._failures[name] = self._failures.get(name, 0) + 1
                self._files.schedule(name, 2 ** min(self._failures[name], 6))
            else:
                self._failures.pop(name, None)
        self._sources = {path: names for path, names in sources.items() if names}

    def _arm(self) -> None:
        self._login_files = Logins(self._survey.project).files(self._claims)
        self._watcher.watch([*self._login_files, *(self._sources if self._terms else ())])

    def _sync_logins(self, names: set[str]) -> None:
        only = None if _EVERYTHING in names else names
        report = Logins(self._survey.project).sync(self._claims, only=only)
        self._report_logins("logins", report)
        if only is None:
            self._arm()

    def _renew(self, _: set[str]) -> None:
        self._renewals.schedule(_EVERYTHING, FULL_PASS_SECONDS)
        renew = self._survey.network is not Network.OFFLINE
        report = Logins(self._survey.project).sync(self._claims, renew=renew)
        self._report_logins("renewals", report)

    def _report_logins(self, topic: str, report: LoginReport) -> None:
        if self._survey.network is not Network.OFFLINE:
            pause = 1 if has_errors(report.diagnostics) else 0.05
            self._renewals.schedule(_EVERYTHING, max(report.next_due - time.time(), pause))
        synced = [
            (session_of(home), what)
            for home, changes in report.changes.items()
            for _, what in changes.values()
        ]
        if synced or report.renewed:
            self._send(News(logins=synced, renewed=report.renewed))
        self._report(topic, report.diagnostics)

    def _report(self, topic: str, diagnostics: list[Diagnostic]) -> None:
        with self._telling:
            known = set().union(*self._standing.values())
            self._standing[topic] = set(diagnostics)
        if fresh := [found for found in dict.fromkeys(diagnostics) if found not in known]:
            self._send(News(diagnostics=fresh))

    def _send(self, news: News) -> None:
        with self._telling:
            self._tell(news)


def _held(entry: SessionPlan) -> Diagnostic:
    cause = f"`{entry.id}` was not updated, because {entry.note}"
    return Diagnostic(Rule.SESSION_BUSY, cause, "Review the change with `mj apply`.")
