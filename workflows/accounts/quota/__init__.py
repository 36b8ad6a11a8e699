"""`mj quota` and `mj run --best`: asks every profile's service, side by side."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from mj.providers.quota import locate
from mj.providers.quota.asking import Probe
from mj.providers.quota.reading import NotRead, Reading
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.project import Project
from mj.reconciler.selection import Selection
from mj.reconciler.state import Recorded
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, suggest
from mj.schema.facts import Network
from mj.workflows.accounts.quota import history
from mj.workflows.accounts.quota.memory import Memory, recall, remembering
from mj.workflows.accounts.quota.report import Report, local_time
from mj.workflows.accounts.quota.source import Source

FRESH_SECONDS = 60
_AT_ONCE = 64


def read(
    project: Project, names: Sequence[str], network: Network, fresh: float = FRESH_SECONDS
) -> tuple[list[Report], list[Diagnostic]]:
    """A report for each named profile that is in use here. With no names, all that have `quota`."""
    config = project.config
    for name in names:
        if name not in config.top.profiles:
            cause = f"there is no profile `{name}`"
            raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, config.top.profiles))
    chosen = list(dict.fromkeys(names)) or [n for n in config.top.profiles if counts(project, n)]
    project.prepare_data()
    recorded, started = list(project.state.sessions().values()), time.time()
    since = started - (0 if network is Network.REFRESH else fresh)

    def report(name: str) -> Report | None:
        return _Enquiry(project, name, started, since).report(recorded, network)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        reports = list(filter(None, pool.map(report, chosen)))
    found = [replace(d, profile=r.profile) for r in reports for d in r.diagnostics]
    if network is not Network.OFFLINE:
        found += history.record(project, reports)
    ignored = config.top.doctor.ignore
    return reports, [d for d in found if d.is_error or d.rule.code not in ignored]


def counts(project: Project, name: str) -> bool:
    profile = project.config.profiles.get(name) or project.config.salvaged.get(name)
    return not profile or profile.quota


def remaining_shares(
    project: Project, profiles: Sequence[str], network: Network
) -> dict[str, int | None]:
    """In percent, at most a minute old. None if unknown, and 100 for a usage-priced profile."""
    asked = [name for name in profiles if counts(project, name)]
    reports = read(project, asked, network)[0] if asked else []
    return dict.fromkeys(profiles) | {report.profile: report.remaining() for report in reports}


def best(
    project: Project, names: Sequence[str], network: Network
) -> tuple[str, dict[str, Report], list[Diagnostic]]:
    """The session with the most quota left, the first of equals, and every candidate's report."""
    if not names:
        cause = "--best needs the profiles to choose from"
        raise fault(Rule.UNKNOWN_NAME, cause, "Name them, as in `mj run --best work personal`.")
    selection = Selection(project.config, project.state.sessions(), names, None)
    selection.check_names()
    profiles = {s.id: s.profile for s in selection.wanted()}
    sessions = [s.id for name in names for s in replace(selection, names=[name]).wanted()]
    reports, found = read(project, list(profiles.values()), network) if profiles else ([], [])
    by_profile = {report.profile: report for report in reports}
    candidates = {id_: by_profile[profiles[id_]] for id_ in sessions if profiles[id_] in by_profile}

    def rank(session: str) -> tuple[bool, float]:
        # An unknown share is a better bet than one that is known to be spent.
        share = (report := candidates[session]).remaining()
        return report.usable, 0.5 if share is None else share

    # With no candidate, the launch says what is wrong with the first.
    return max(candidates, key=rank, default=names[0]), candidates, found


class _Enquiry:
    """One profile's. An answer from before `since` is not reused."""

    def __init__(self, project: Project, name: str, started: float, since: float) -> None:
        self._project, self._name, self._started, self._since = project, name, started, since
        profile = project.config.profiles.get(name) or project.config.salvaged.get(name)
        self._blank = Report(name, profile.kind if profile else "", started)

    def report(self, recorded: list[Recorded], network: Network) -> Report | None:
        try:
            if (source := Source.of(self._project, self._name, recorded)) is None:
                return None
            self._blank = replace(self._blank, identity=source.identity())
            if isinstance(probe := locate(source.account()), str):
                return replace(self._blank, reading=Reading(extra=probe))
            self._blank = replace(self._blank, provider=probe.provider)
            offline = network is Network.OFFLINE
            memory = self._offline(probe) if offline else self._online(source, probe)
        except Fault as failure:
            error = f"the profile is blocked ({failure.diagnostics[0].rule.code})"
            return replace(self._blank, error=error, usable=False, diagnostics=failure.diagnostics)
        except (NotRead, OSError) as failure:
            if isinstance(failure, OSError):
                cause = f"{failure.filename or 'a file'}: {failure.strerror}"
                failure = NotRead(cause, "Check the permissions and the free space.")
            (memory := Memory(asked_at=self._started)).note_failure(failure)
        return self._from(memory)

    def _online(self, source: Source, probe: Probe) -> Memory:
        """A login that has lapsed or is refused gets one pass of the login sync."""
        if not probe.has_lapsed():
            memory = self._answer(probe)
            if not (memory.signed_out and probe.login):
                return memory
        found = source.renew()
        renewed = locate(source.account())
        if isinstance(renewed, Probe) and renewed.token != probe.token and not renewed.has_lapsed():
            return self._answer(renewed)
        memory = recall(self._project, probe)
        if probe.has_lapsed():
            # If no renewal has failed, a launch would still renew it.
            remedy = f"Run `mj run {self._name}`, or sign in again with `mj login`."
            memory.note_failure(NotRead("the login has expired", remedy))
            memory.asked_at, memory.signed_out = self._started, bool(found)
        if found:
            memory.error, memory.remedy = f"{memory.error}; {found[0].cause}", found[0].remedy
        return memory

    def _offline(self, probe: Probe) -> Memory:
        memory = recall(self._project, probe)
        if not self._stands(memory, probe):
            memory.error, memory.signed_out = None, False
        if not memory.error and not memory.read_at:
            raise NotRead("nothing is cached", "Run it once without --offline.")
        return memory

    def _stands(self, memory: Memory, probe: Probe) -> bool:
        """A refusal holds only for the token that was refused."""
        return not memory.signed_out or memory.token == digest(self._project.key, probe.token)

    def _answer(self, probe: Probe) -> Memory:
        with remembering(self._project, probe) as memory:
            now = time.time()
            since = min(self._started if memory.error else self._since, now - probe.spacing)
            is_recent = since <= memory.asked_at <= now and self._stands(memory, probe)
            if not is_recent and not memory.is_held():
                try:
                    memory.note(probe.ask())
                except NotRead as failure:
                    memory.note_failure(failure, probe.backoff)
                memory.asked_at, memory.token = time.time(), digest(self._project.key, probe.token)
            return memory

    def _from(self, memory: Memory) -> Report:
        held_until, found = memory.held_until if memory.is_held() else None, []
        if memory.error:
            remedy = f"mj asks again after {local_time(held_until)}." if held_until else None
            cause = f"its quota was not read: {memory.error}"
            found = [Diagnostic(Rule.QUOTA_UNKNOWN, cause, remedy or memory.remedy)]
        return replace(
            self._blank,
            at=min(memory.asked_at, self._started),
            reading=memory.reading,
            read_at=memory.read_at,
            error=memory.error,
            held_until=held_until,
            usable=not memory.signed_out,
            is_new=memory.asked_at >= self._started,
            diagnostics=found,
        )
