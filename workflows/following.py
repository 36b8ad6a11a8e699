"""`mj watch --git`: takes the branch's new commits, once they have passed every check."""

import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path

from mj.providers import git
from mj.reconciler import caches, provenance
from mj.reconciler.lane import Lane
from mj.reconciler.loop import Loop
from mj.reconciler.news import News, Teller
from mj.reconciler.project import Project, write_failure
from mj.schema import loader
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault
from mj.schema.facts import Network
from mj.schema.locations import LOCAL_FILE, SECRETS_FILE
lazy from mj.workflows.doctor import examine

_RECORD = "following.json"
_LINT = (Rule.SKILL_DROPPED, Rule.HARNESS_REJECTS, Rule.TRACKED_SECRET, Rule.TRACKED_PRIVATE_FILE)


@dataclass(frozen=True)
class Following:
    """The last look at the remote."""

    branch: str
    commit: str
    checked_at: str
    problem: str | None = None
    remedy: str | None = None

    @property
    def diagnostics(self) -> list[Diagnostic]:
        cause = f"{self.branch} is not followed past {self.commit[:12]}: {self.problem}"
        return [Diagnostic(Rule.NOT_FOLLOWED, cause, self.remedy or "")] if self.problem else []


def last_look(project: Project) -> Following | None:
    """None once someone has moved the checkout by hand."""
    record = caches.read(project, _RECORD)
    if record.keys() != {field.name for field in fields(Following)}:
        return None
    head = git.describe_head(project.config.folder, project.environ) or ""
    return Following(**record) if head.removesuffix("-dirty") == record["commit"] else None


class Follower:
    def __init__(
        self,
        project: Project,
        loop: Loop,
        seconds: float,
        tell: Callable[[News], None],
        on_crash: Callable[[], None],
    ) -> None:
        self._project, self._environ, self._loop = project, project.environ, loop
        self._seconds, self._tell, self._teller = seconds, tell, Teller(tell)
        self._lane, self._stopping = Lane(self._look, on_crash), threading.Event()
        self._config = Path(os.path.realpath(project.config.path))
        if (root := git.work_tree(self._config.parent)) is None:
            cause = f"{project.config.folder} is not in a git repository"
            raise fault(Rule.GIT_FAILED, cause, "Clone the config with `mj setup --from URL`.")
        self._root = root
        self._upstream()
        # A commit's faults are its own, so it is examined once.
        self._rejected: dict[str, Fault] = {}

    def start(self) -> None:
        self._lane.schedule("fetch")
        self._lane.thread.start()

    def stop(self) -> None:
        self._lane.close()
        self._stopping.set()
        self._lane.thread.join()

    def _look(self, _: set[str]) -> None:
        before, branch, trouble = self._head(), "the branch", None
        try:
            branch = (upstream := self._upstream())[0]
            self._follow(before, *upstream)
        except Fault as failure:
            trouble = failure.diagnostics[0]
        except OSError as error:
            trouble = write_failure(error, "the commit could not be checked")
        if self._stopping.is_set():
            return
        now = datetime.now(UTC).isoformat(timespec="seconds")
        found = Following(branch, self._head(), now)
        if trouble:
            found = replace(found, problem=trouble.cause, remedy=trouble.remedy)
        with suppress(Fault):  # A commit can give the project another name.
            self._project = self._project.reopen() if found.commit != before else self._project
        caches.write(self._project, _RECORD, vars(found))
        self._teller.faults("git", found.diagnostics)
        if found.commit != before:
            self._tell(News(commit=found.commit))
            self._loop.wake()
        self._lane.schedule("fetch", self._seconds)

    def _head(self) -> str:
        return git.commit_of(self._root, self._environ, "HEAD") or ""

    def _ask(self, *arguments: str) -> str:
        return os.fsdecode(
            git.output(self._root, self._environ, *arguments, success=(0, 1))
        ).strip()

    def _upstream(self) -> tuple[str, str, str]:
        """The name of the branch that is followed, its remote, and its ref there."""
        head = self._ask("symbolic-ref", "--quiet", "HEAD")
        form = "--format=%(upstream:short) %(upstream:remotename) %(upstream:remoteref)"
        match self._ask("for-each-ref", form, head).split() if head else []:
            case [name, remote, ref]:
                return name, remote, ref
        cause = f"the checkout at {self._root} is on no branch that has an upstream"
        raise fault(Rule.GIT_FAILED, cause, "Check one out, or run `git branch -u origin/main`.")

    def _follow(self, head: str, branch: str, remote: str, ref: str) -> None:
        wanted = ("--no-write-fetch-head", "--", remote, ref)
        if not git.fetch(self._root, self._environ, *wanted, cancelled=self._stopping.is_set):
            raise _refusal(f"{remote} could not be fetched", "Run `git fetch` there to see why.")
        project = self._project.reopen()
        if not (new := git.commit_of(self._root, self._environ, "@{upstream}")) or new == head:
            return
        if self._ask("merge-base", head, new) != head:
            cause = f"its history was rewritten, or the checkout has commits that {new[:12]} lacks"
            raise _refusal(cause, f"Compare them. To take it, run `git reset --keep {branch}`.")
        provenance.check_signature(project.config, self._environ, self._root, new, is_new=True)
        if new in self._rejected:
            raise self._rejected[new]
        self._examine(new)
        with self._loop.paused():
            options = ("--quiet", "--ff-only", "--no-overwrite-ignore", "--no-autostash")
            done = git.run(
                self._root, self._environ, "merge", *options, "--no-verify-signatures", new
            )
        if done is None or done.returncode:
            cause = f"{new[:12]} would overwrite a file that git does not track"
            raise _refusal(
                cause, f"Run `git merge --ff-only --no-overwrite-ignore {branch}` to see which."
            )

    def _examine(self, commit: str) -> None:
        for path in git.list_tree(self._root, self._environ, commit):
            if os.path.basename(path).lower() in (SECRETS_FILE, LOCAL_FILE):
                raise _refusal(f"{commit[:12]} tracks {path}", "Push a commit that removes it.")
        with tempfile.TemporaryDirectory(prefix="mj-follow-") as scratch:
            clone = Path(os.path.realpath(scratch), self._root.name)
            git.check_out_copy(self._root, self._environ, commit, clone)
            config = clone / self._config.relative_to(self._root)
            report = examine(
                config,
                self._environ,
                ci=True,
                network=Network.OFFLINE,
                fetch=True,
                original=self._root,
            )
            found: list[Diagnostic | None] = [finding.diagnostic for finding in report.findings]
            # A silenced error still blocks its profile, unless only the linter knows of it.
            found += [
                f.diagnostic
                for f in report.silenced
                if f.diagnostic and f.diagnostic.rule not in _LINT
            ]
            if not any(one and one.is_error for one in found):
                found = self._faults_here(config)
            errors = [one for one in found if one and one.is_error]
            if not errors:
                return
            first, place = errors[0], errors[0].place
            where = f" in {replace(place, file=Path(report.path(place.file)))}" if place else ""
            cause = f"{commit[:12]} has the error {first.rule.code}{where}: {first.cause}"
            failure = _refusal(
                cause.replace(f"{clone}/", ""),
                "Push a commit that passes `mj doctor --ci --fetch`.",
            )
        # An outage of an include's server passes, and config.local.toml can be put right.
        if report.counts()["error"] and all(e.rule is not Rule.PIN_UNAVAILABLE for e in errors):
            self._rejected = {commit: failure}
        raise failure

    def _faults_here(self, config: Path) -> list[Diagnostic | None]:
        """With this machine's config.local.toml laid over it."""
        now = self._project.config
        try:
            loaded = loader.load_despite_faults([config, now.folder / LOCAL_FILE], now.user_home)
        except Fault as failure:
            return [*failure.diagnostics]
        return [one for found in loaded.diagnostics.values() for one in found]


def _refusal(cause: str, remedy: str) -> Fault:
    return fault(Rule.NOT_FOLLOWED, cause, remedy)
