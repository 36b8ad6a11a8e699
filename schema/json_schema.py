"""The JSON Schema of config.toml, with which an editor completes and checks it."""

from typing import Any

from pydantic.json_schema import models_json_schema

from mj.schema.bundles import SECTIONS
from mj.schema.config import PASSED_OVER, TopLevel
from mj.schema.declarations import Policy
from mj.schema.profiles import FOREIGN_KINDS, Profile, SessionGroup
from mj.schema.rules import Rule
from mj.schema.targets import FUSED_KINDS, Ec2Machine, Machine, SshMachine, Target
from mj.schema.validation import Model
from mj.schema.values import Table

_ID = {"pattern": "^[A-Za-z0-9._-]{1,64}$"}
_HELP = {
    "TopLevel": {
        "project": "Names the state folder.",
        "requires_mj": 'The versions of mj that this config needs, such as ">=0.1".',
        "default_profile": "What `mj run` starts when no session is named.",
        "profiles": "One harness on one account each.",
        "sessions": "Staged homes beyond the one that each profile has.",
        "vars": "Values for instruction templates.",
        "instructions": "Markdown or templates, appended to each harness's instruction file.",
        "skills": "Folders of skills, here or pinned in git.",
        "mcp_servers": "Rendered in each harness's own form.",
        "include": "A team's instructions, skills, servers and policy, for the profiles named.",
        "policy": "What profiles may use. A breach blocks the profile.",
        "git": "In config.local.toml: who may sign the config's commits.",
        "subagents": "The models that sub-agents and the oracle run.",
        "review": "The models that review a change.",
        "team": "Fills the seats with `auto`, and has each turn's change reviewed.",
        "doctor": "Settings of `mj doctor`.",
    },
    "Profile": {
        "kind": "The harness.",
        "home": "The account's own home. Left out, mj keeps the login with its state.",
        "files": "A folder, usually in git, that is laid over the home.",
        "settings": "Merged into the harness's main settings file.",
        "environment": "Variables for the session: strings, from_env or from_secret.",
        "enabled": "With false, its sessions stay as they are and cannot be run.",
        "optional": "With true, a machine that lacks the home or a key skips the profile.",
        "auth": "Whether a subscription login or an API key pays.",
        "account": "A pattern that the login's email address or id must match.",
        "directories": "`mj run` with no name picks this profile below these.",
        "delegation": "Whose sub-agents it uses: the harness's own, mj's, or none.",
        "codex_profile": "Merges NAME.config.toml, as `codex -p NAME` does.",
        "guardian_review_model": "`newest-flash`, `session` or a model's slug.",
        "version": 'Pins the harness: an exact version, a range or "latest". Then run `mj lock`.',
        "bridge_version": "Pins the ACP bridge. Default: the version that mj was tested with.",
        "download": "Pins the harness to a file for each platform, in place of its npm package.",
    },
    "Download": {
        "url": "The program, or an archive that holds it.",
        "sha256": "Of the file as it is served.",
        "program": "The program's path in the archive, if it is not named as the harness is.",
    },
    "SessionGroup": {
        "profile": "The profile to stage.",
        "target": "Where the session runs.",
        "count": "Makes NAME-1 to NAME-count.",
        "delegation": "Overrides the profile's.",
    },
    "Doctor": {"ignore": "Codes that are not reported."},
}


def config_schema() -> Table:
    models: tuple[type[Model], ...] = (
        TopLevel,
        Profile,
        SessionGroup,
        Machine,
        SshMachine,
        Ec2Machine,
        Target,
    )
    models += (*SECTIONS.values(), Policy)
    shapes = _as_toml(models_json_schema([(model, "validation") for model in models])[1]["$defs"])
    for name, keys in _HELP.items():
        for key, description in keys.items():
            shapes[name]["properties"][key]["description"] = description

    # The loader takes a few more spellings than the models hold.
    shapes["Profile"]["properties"]["kind"]["enum"].append("open-code")
    shapes["Target"]["properties"]["kind"]["enum"] += [*FUSED_KINDS, "nitro"]
    shapes["Doctor"]["properties"]["ignore"]["items"] = {"enum": [rule.code for rule in Rule]}
    passed = shapes["Include"]["properties"]
    passed["secrets"] = {
        "anyOf": [passed["secrets"], {"type": "array", "items": {"type": "string"}}]
    }
    for seat in shapes["Subagents"]["properties"].values():
        if seat.get("type") == "array":
            seat["anyOf"] = [{"type": seat.pop("type"), "items": seat["items"]}, seat.pop("items")]

    top = shapes.pop("TopLevel")
    for section, table in {
        "profiles": _by_kind({kind: {} for kind in FOREIGN_KINDS}, _named("Profile")),
        "sessions": _named("SessionGroup"),
        "targets": _named("Target"),
        **{section: _named(model.__name__) for section, model in SECTIONS.items()},
        "machines": _by_kind(
            {"ssh": _named("SshMachine"), "aws-ec2": _named("Ec2Machine")}, _named("Machine")
        ),
    }.items():
        top["properties"][section] |= {"propertyNames": _ID, "additionalProperties": table}
    top["properties"]["policy"] |= _named("Policy")
    top["properties"] |= {
        key: {"description": "Mjolnir's; passed over."} for key in sorted(PASSED_OVER)
    }
    heading = {"title": "mj config", "description": "config.toml, as mj reads it."}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **top,
        **heading,
        "$defs": shapes,
    }


def _named(shape: str) -> Table:
    return {"$ref": f"#/$defs/{shape}"}


def _by_kind(shapes: dict[str, Table], otherwise: Table) -> Table:
    for kind, shape in shapes.items():
        condition = {
            "type": "object",
            "properties": {"kind": {"const": kind}},
            "required": ["kind"],
        }
        otherwise = {"if": condition, "then": shape, "else": otherwise}
    return otherwise


def _as_toml(schema: Any) -> Any:
    """TOML has no null: an optional key is one that is left out."""
    if isinstance(schema, list):
        return [_as_toml(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    shape = {k: _as_toml(v) for k, v in schema.items() if v is not None and k != "title"}
    options = [option for option in shape.pop("anyOf", ()) if option != {"type": "null"}]
    return shape | (options[0] if len(options) == 1 else {"anyOf": options} if options else {})
