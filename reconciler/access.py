"""What a session beyond this machine gets of the user's AWS and GitHub access, at its launch."""

from dataclasses import replace

from mj.reconciler import aws
from mj.reconciler.plan import SessionPlan
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.renderers.access import asked_for, aws_ignored
from mj.renderers.harnesses.bedrock import OWN_CREDENTIALS
from mj.schema.diagnostics import Diagnostic, Rule, fault
from mj.schema.facts import Network
from mj.schema.secrets import GITHUB_GRANT, GRANTS
lazy from mj.providers import github


def granted(project: Project, entry: SessionPlan, network: Network) -> SessionPlan:
    """The entry with the variables of its access. Raises Fault if AWS refuses."""
    assert entry.compiled
    config, desired = project.config, entry.compiled.desired
    grants = {name: desired.declared[name] for name in GRANTS if name in desired.declared}
    if not grants and not asked_for(config.profiles[entry.profile]):
        return entry
    if new := [
        n for n, grant in grants.items() if not aws.is_applied(project, entry.home, n, grant)
    ]:
        cause = f"the config has changed ${', $'.join(new)}, which even --no-apply would use"
        raise fault(Rule.NOT_CONFIRMED, cause, f"Review it with `mj apply {entry.id}`.")

    variables, removed, notices = dict(desired.variables), set(desired.removed), []
    if holder := aws.Holder.of(project, entry):
        own = aws.at_launch(project, holder, online=network is not Network.OFFLINE)
        variables |= own
        # The target's own would outrank the files.
        removed |= set(OWN_CREDENTIALS) - own.keys()
    elif asked_for(config.profiles[entry.profile]):
        notices.append(
            aws_ignored(config, entry.profile, entry.target, desired.documents, variables)
        )
    if GITHUB_GRANT in grants:
        declared = {*desired.declared, *config.targets[entry.target].variable_names}
        if not declared.isdisjoint(github.TOKEN_VARIABLES):
            variables |= github.git_variables(variables)
        elif token := github_token(project):
            variables |= github.git_variables(variables) | {"GH_TOKEN": token}
        else:
            notices.append(no_github_token(project, entry.target))
    heard = [one for one in notices if one and one.rule.code not in config.top.doctor.ignore]
    desired = replace(
        desired, variables=variables, removed=frozenset(removed), warnings=desired.warnings + heard
    )
    return replace(entry, compiled=replace(entry.compiled, desired=desired))


def github_token(project: Project) -> str | None:
    return github.find_token(project.environ, find_program("gh", project.environ.get("PATH", "")))


def no_github_token(project: Project, target: str) -> Diagnostic:
    cause = f"the target `{target}` asks for a GitHub token, and this machine has none"
    place = project.config.place("targets", target, "github_token")
    return Diagnostic(
        Rule.NO_GITHUB_TOKEN, cause, "Run `gh auth login`, or export GH_TOKEN.", place
    )
