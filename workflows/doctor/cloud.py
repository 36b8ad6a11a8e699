"""Where a profile's AWS keys take effect, and whether AWS and GitHub would give what is asked."""

from mj.renderers.access import AwsAccess, asked_for, aws_ignored, aws_place
from mj.renderers.draft import Draft
from mj.schema.diagnostics import not_checked
from mj.schema.profiles import LOCALHOST
from mj.workflows.doctor.report import Report
lazy from mj.reconciler.access import github_token, no_github_token
lazy from mj.reconciler.aws import issue
lazy from mj.reconciler.project import Project


def add_cloud(report: Report, draft: Draft, *, online: bool = False) -> None:
    if asked_for(draft.profile) and draft.name in draft.around.config.profiles:
        _add_aws(report, draft, online)
    if not draft.around.repository:
        _add_github(report, draft)


def _add_aws(report: Report, draft: Draft, online: bool) -> None:
    config, check, title = draft.around.config, f"harness.{draft.name}.aws", f"AWS for {draft.name}"
    if draft.partial:
        report.add(check, title, [not_checked("where its AWS credentials apply")])
        return
    reached = []
    for target in _targets(draft):
        ignored = aws_ignored(config, draft.name, target, draft.documents, draft.variables)
        report.add(f"{check}.{target}", title, filter(None, [ignored]), f"applies on {target}")
        reached += [] if ignored else [target]
    if reached and not online:
        report.add(check, title, [not_checked("whether AWS gives the credentials")])
    elif reached:
        with report.catching(check, title):
            issue(
                AwsAccess.of(draft.profile, draft.variables),
                "doctor",
                aws_place(config, draft.name),
            )
            passed = "the role can be assumed" if draft.profile.aws else "there is a login to copy"
            report.add(check, title, [], passed)


def _targets(draft: Draft) -> list[str]:
    """Those of its `[sessions.*]`, or else all that are declared, which `mj new` could name."""
    config = draft.around.config
    used = [s.target for s in config.sessions.values() if s.profile == draft.name and s.group]
    named = dict.fromkeys(used or config.top.targets or [LOCALHOST])
    return [name for name in named if name in config.targets and config.targets[name].enabled]


def _add_github(report: Report, draft: Draft) -> None:
    config, seen = draft.around.config, {finding.id for finding in report.findings}
    for name, target in config.targets.items():
        if (
            target.github_token
            and target.enabled
            and (check := f"targets.{name}.github") not in seen
        ):
            project = Project.of(config, draft.around.environ)
            missing = [] if github_token(project) else [no_github_token(project, name)]
            report.add(check, f"Target {name}", missing, "there is a GitHub token for it")
