"""Issues, renews and withdraws the AWS credentials of sessions. Only running ones hold any."""

import shlex
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mj.reconciler.host import access as stored
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.hosts import Unreachable
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.project import Project, write_failure
from mj.reconciler.sites import session_in
from mj.reconciler.state import HomeId
from mj.renderers.access import COPY, ROLE, AwsAccess, asked_for, aws_access, aws_place
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault
from mj.schema.secrets import AWS_GRANT
lazy from mj.providers import aws, sts
lazy from mj.providers.sts import Issued

_CONFIG, _KEYS, _PROFILE = "config", "session.json", "mj"
_RETRY_SECONDS = 30
_LOGIN_REMEDY = "Check this machine's AWS login: the profile's AWS_PROFILE, or else the default."
_POLICY_REMEDY = "Correct `session_policy` or `session_policy_arns`."
_REMEDIES = {
    "AccessDenied": "Allow this machine's AWS login sts:AssumeRole on the role, and name it in the "
    "role's trust policy. With `source_identity`, both need sts:SetSourceIdentity too.",
    "ValidationError": "Check the `aws` table. `duration_seconds` goes from 900 to the role's "
    "maximum, or to 3600 if your own login is a role.",
    "NoRegionError": "Set AWS_REGION in the profile's `environment`.",
    "MalformedPolicyDocument": _POLICY_REMEDY,
    "PackedPolicyTooLarge": _POLICY_REMEDY,
}


@dataclass(frozen=True)
class Holder:
    """A session that is to have AWS credentials while it runs."""

    home: HomeId
    access: AwsAccess
    grant: str
    place: Place | None

    @classmethod
    def of(cls, project: Project, entry: SessionPlan) -> Holder | None:
        if not entry.compiled or not (grant := entry.compiled.desired.declared.get(AWS_GRANT)):
            return None
        access = aws_access(project.config, entry.compiled.desired, entry.target)
        assert access
        return cls(entry.home, access, grant, aws_place(project.config, entry.profile))


def is_applied(project: Project, home: HomeId, name: str, grant: str) -> bool:
    row = project.state.sessions().get(home)
    return row is not None and row.applied[-1].environment.get(name) == digest(project.key, grant)


def issue(access: AwsAccess, session: str, place: Place | None) -> Issued:
    what = "this machine's AWS credentials could not be read"
    try:
        if not access.role:
            return sts.own(access.login, access.region)
        what = f"the role {access.role.role_arn} could not be assumed for `{session}`"
        return sts.assume(access.role, session, access.login, access.region)
    except ImportError:
        why, remedy = "boto3 is not installed", aws.EXTRA_REMEDY
    except aws.Failed as error:
        why, remedy = str(error), _REMEDIES.get(error.code, _LOGIN_REMEDY)
    raise fault(Rule.NO_CLOUD_ACCESS, f"{what}: {why}", remedy, place)


def at_launch(project: Project, holder: Holder, *, online: bool) -> dict[str, str]:
    """Returns the variables that lead every AWS SDK to the session's credentials."""
    if online:
        _renew(project, holder)
    else:
        (found,) = _held(project, [holder])
        note = None if isinstance(found, OSError) else found[1]
        if not note or note["grant"] != holder.grant or note["expires"] < time.time():
            cause = f"`{session_in(holder.home)}` holds no AWS credentials, and mj is offline"
            raise fault(Rule.NO_CLOUD_ACCESS, cause, "Leave out --offline.", holder.place)
    folder = _folder(project, holder)
    return {
        "AWS_PROFILE": _PROFILE,
        "AWS_CONFIG_FILE": f"{folder}/{_CONFIG}",
        # No such file, so that none of the target's is read.
        "AWS_SHARED_CREDENTIALS_FILE": f"{folder}/credentials",
    }


def holders(project: Project, plan: Plan, before: dict[HomeId, Holder]) -> dict[HomeId, Holder]:
    """After a pass. A session that it could not update goes on with what it had, if it may."""
    found = dict(before)
    for entry in filter(lambda entry: entry.kind, plan.sessions):
        former = found.pop(entry.home, None)
        if entry.action == "retire" and not entry.running:
            continue
        if holder := Holder.of(project, entry):
            found[entry.home] = holder
        elif former and former.access.kind in _may_keep(project, entry):
            found[entry.home] = former
    return found


def renew_due(project: Project, every: list[Holder]) -> tuple[float, list[Diagnostic]]:
    """Returns the seconds until the next is due, and what failed."""
    soonest, failures = float("inf"), []
    for holder, found in zip(every, _held(project, every), strict=True):
        due = time.time() + _RETRY_SECONDS
        try:
            if not isinstance(found, OSError) and found[0]:
                note = found[1]
                is_good = note and note["grant"] == holder.grant and note["due"] > time.time()
                due = note["due"] if note and is_good else _renew(project, holder)
        except Fault as failure:
            failures += failure.diagnostics
        except Unreachable:
            pass  # The plan tells of it.
        soonest = min(soonest, due)
    return max(soonest - time.time(), 1), failures


def withdraw(
    project: Project, entries: Iterable[SessionPlan]
) -> Iterator[tuple[SessionPlan, OSError]]:
    """Call it with the writer's lock, before the change is recorded. Yields those that failed."""
    held = [
        entry
        for entry in entries
        if entry.recorded and not entry.unreachable
        if any(AWS_GRANT in applied.environment for applied in entry.recorded.applied)
    ]
    calls = [(project.home(e.home), project.work(e.home), _may_keep(project, e)) for e in held]
    for entry, result in zip(held, project.sites.each(stored.withdraw, calls, 2), strict=True):
        if isinstance(result, OSError):
            yield entry, result


def _may_keep(project: Project, entry: SessionPlan) -> list[str]:
    """The kinds of credentials. A fault in the config alone takes none away."""
    if entry.compiled:
        access = aws_access(project.config, entry.compiled.desired, entry.target)
        return [access.kind] if access else []
    if profile := project.config.profiles.get(entry.profile):
        return [kind] if (kind := asked_for(profile)) else []
    return [ROLE, COPY] if entry.profile in project.config.top.profiles else []


def _held(project: Project, every: list[Holder]) -> list[tuple[bool, stored.Note | None] | OSError]:
    calls = [(project.home(one.home), project.work(one.home), [_CONFIG, _KEYS]) for one in every]
    return project.sites.each(stored.held, calls, 2)


def _folder(project: Project, holder: Holder) -> str:
    return f"{project.sites.path(project.home(holder.home))}/{stored.FOLDER}"


def _renew(project: Project, holder: Holder) -> float:
    """Returns when it is next due."""
    home, session = holder.home, session_in(holder.home)
    if not is_applied(project, home, AWS_GRANT, holder.grant):
        return time.time() + _RETRY_SECONDS
    issued = issue(holder.access, session, holder.place)
    # An SDK reads a file of keys once, but runs a process again when what it printed expires.
    command = shlex.join(["cat", f"{_folder(project, holder)}/{_KEYS}"])
    lines = [f"[profile {_PROFILE}]", f"credential_process = {command}"]
    lines += [f"region = {issued.region}"] if issued.region else []
    files = {_KEYS: issued.document, _CONFIG: "\n".join([*lines, ""]).encode()}
    note = stored.Note(
        kind=holder.access.kind, grant=holder.grant, due=issued.due, expires=issued.expires
    )
    try:
        with project.writing():
            # An apply may have withdrawn the grant while AWS was being asked.
            if is_applied(project, home, AWS_GRANT, holder.grant):
                work = project.sites.path(project.work(home))
                project.sites.call(stored.put, project.home(home), work, files, note)
    except Unreachable:
        raise
    except OSError as error:
        raise Fault(write_failure(error, f"`{session}` got no AWS credentials")) from None
    return issued.due
