"""Every kind of fault that mj reports. `mj doctor --explain` and the rules page come from here."""

from enum import Enum


class Rule(Enum):
    """Codes are stable: never renumber or reuse one."""

    def __init__(self, heading: str, explanation: str) -> None:
        self.code, self.severity, self.title = heading.split(" ", 2)
        self.explanation = explanation

    NOT_CHECKED = (
        "MJ001 note not checked",
        "Something could not be judged, because it depends on a secret, the network, or a file "
        "that is outside the repository or does not parse. It counts as neither a pass nor a "
        "failure. `mj doctor` without `--ci` checks it on a machine that has what is needed.",
    )
    NO_CONFIG = (
        "MJ101 error no config",
        "There is no config where mj looked. Run `mj setup`, or name one with `-c`. mj never "
        "reads the current directory unasked.",
    )
    SYNTAX = (
        "MJ102 error invalid syntax",
        "A TOML or JSON file does not parse, or is not UTF-8. Codex refuses to start on such a "
        "file, and Claude Code ignores all of it. The parser's own message is withheld because "
        "it can quote a secret.",
    )
    UNKNOWN_KEY = (
        "MJ103 error unknown key",
        "mj's config has a key that mj does not know, most often a misspelling. Unknown keys in"
        " a harness's own files are passed through and are no error.",
    )
    INVALID_VALUE = (
        "MJ104 error invalid value",
        "A value has the wrong type, is out of range, or does not apply where it stands. The "
        "message says what is allowed.",
    )
    MISSING_KEY = (
        "MJ105 error missing key",
        "A table lacks a key that it needs, such as a profile's `kind` or a session's `profile`.",
    )
    UNKNOWN_NAME = (
        "MJ106 error unknown name",
        "The config or the command line names a profile, session, target, machine or commit "
        "that does not exist.",
    )
    NAME_CLASH = (
        "MJ107 error name used twice",
        "Two sessions have one id. Each profile has a session under its own id, and ids must "
        "differ in more than case, because they name folders.",
    )
    NO_PROFILES = (
        "MJ108 error no profiles",
        "The config has no profile, or none that is enabled. An empty file is never taken to "
        "mean that every session should go.",
    )
    MJ_TOO_OLD = (
        "MJ109 error needs another version of mj",
        "This mj is outside the range in `requires_mj`. Install a version that it allows.",
    )
    IGNORED = (
        "MJ110 warning ignored",
        "A key or table is accepted for the sake of Mjolnir's configs, but has no effect where "
        "it stands. Remove it or move it.",
    )
    LIMIT = (
        "MJ111 error over a limit",
        "A file, a profile's sources or the number of sessions is past one of mj's limits. The "
        "message names the limit.",
    )
    HOME_MISSING = (
        "MJ201 error home not found",
        "A profile's `home` is not a folder on this machine. Its sessions are left as they are."
        " Set `optional = true` on a profile that only some machines have.",
    )
    UNREADABLE = (
        "MJ202 error unreadable source",
        "A source exists but cannot be read. mj stops, because going on would remove its copies.",
    )
    FILE_MISSING = (
        "MJ203 error file not found",
        "The config or a harness's settings name a file or folder that does not exist. A "
        "relative path in a harness's settings starts at the home.",
    )
    ENTRY_SKIPPED = (
        "MJ204 warning entry not staged",
        "A source is a link that leads nowhere or loops, is no regular file, or is a login "
        "inside `files`. The rest is staged without it. Or a setting names a file of this machine, "
        "in a session that runs elsewhere.",
    )
    OVERLAP = (
        "MJ205 error source overlaps mj's data",
        "A source lies inside a staged home, or mj's staged homes lie inside a source. mj would"
        " copy its own output.",
    )
    HARNESS_REJECTS = (
        "MJ206 error the harness would reject this",
        "The harness would refuse to start, or would ignore the whole file, because of this value.",
    )
    HARNESS_DROPS = (
        "MJ207 warning the harness would not use this",
        "The harness starts, but passes over this part without a word, or nearly.",
    )
    SKILL_DROPPED = (
        "MJ208 error skill would not load",
        "The profile's harness would leave this skill out. Harnesses differ in the front matter"
        " that they accept, so a skill can work in one and not in another. Start SKILL.md with "
        "a `---` line, a `name`, a quoted `description` and another `---` line.",
    )
    SKILL_CLASH = (
        "MJ209 warning two skills of one name",
        "Two skills of a profile have the same name, so the agent cannot tell them apart and "
        "may see only one. Rename one.",
    )
    BYTE_ORDER_MARK = (
        "MJ210 error byte order mark",
        "The file starts with the invisible mark that some Windows editors add, and the harness"
        " cannot read it so. `mj doctor --fix` removes the mark.",
    )
    LOADED_FROM_OUTSIDE = (
        "MJ211 warning loaded from outside the staged home",
        "The harness also reads this path, whatever home it runs in, so its content reaches "
        "every profile. Move it into the home of the profile that it is meant for.",
    )
    NO_HOME_YET = (
        "MJ212 warning home not created",
        "The harness runs without its home, so the profile works, but nothing is staged from "
        "there. Create the folder to keep instructions in it.",
    )
    SECRET_UNSET = (
        "MJ301 error key or secret not set",
        "A key that the profile needs is unset or blank in the environment or in secrets.toml. "
        "A service such as `mj watch` does not have your shell's variables, so prefer "
        "`from_secret`.",
    )
    WRONG_PAYER = (
        "MJ302 error a key would replace the subscription",
        "The profile has a subscription login, but a setting would make the harness use a key, "
        'which is billed separately. Remove the setting, or set `auth = "api-key"` if that is '
        "meant.",
    )
    PROVIDER_AUTH = (
        "MJ303 warning provider may get the wrong credentials",
        "A custom Codex provider has no key setting, so it is sent none, not even one in "
        "auth.json. Or it has both a key and `requires_openai_auth`, which can send it your "
        "OpenAI login.",
    )
    LOOSE_MODE = (
        "MJ304 warning readable by other users",
        "Other users of this machine can read secrets.toml or a login. `mj doctor --fix` sets "
        "its mode to 600.",
    )
    WRONG_ACCOUNT = (
        "MJ305 error another account is signed in",
        "The home's login does not match the profile's `account`. The profile is blocked, and "
        "its sessions keep the login that they have.",
    )
    LOGIN_CONFLICT = (
        "MJ306 warning logins in conflict",
        "A session signed in to another account than its profile's home has. Neither is "
        "overwritten until you run `mj login --keep home` or `mj login --keep session`.",
    )
    LOGIN_NOT_SYNCED = (
        "MJ307 error login not synced",
        "A login could not be read or written, or git would track the file. Every copy is kept "
        "as it is.",
    )
    LOGIN_SUSPECT = (
        "MJ308 warning login may have ended",
        "A session logged out, which can revoke the login everywhere, or a renewal was rejected"
        " or cut short. The warning ends with the next successful renewal or sign-in.",
    )
    LOGIN_NOT_RENEWED = (
        "MJ309 warning login not renewed",
        "A renewal failed. mj tries again only if it knows that the token was not spent, since "
        "a second use can revoke the login.",
    )
    LOGIN_HIDDEN = (
        "MJ310 error login out of reach",
        "Codex keeps this login in the OS keyring, under a name made from the home's path, so "
        "no staged home can see it. Store it in a file instead.",
    )
    LOGIN_SET_ASIDE = (
        "MJ311 warning login set aside",
        "A login that may still work had to make way for another. It is kept in the file that "
        "the message names, which mj never deletes.",
    )
    PLAIN_SECRET = (
        "MJ312 warning secret in plain text",
        "A value under a credential's name is written out in the config or a script. Move it to "
        "secrets.toml and refer to it with `from_secret`.",
    )
    TRACKED_SECRET = (
        "MJ313 error secret in git",
        "A file that git tracks, or would add, holds what looks like a key or token. Revoke it,"
        " since it stays in the history, and use a reference instead.",
    )
    TRACKED_PRIVATE_FILE = (
        "MJ314 error private file in git",
        "git tracks a login, a conversation, a file of keys or config.local.toml, or would add "
        "it with the next `git add`. Take it out with `git rm --cached`, ignore it, and revoke "
        "what it held. `mj doctor --fix` ignores one that is not tracked yet.",
    )
    NOT_IGNORED = (
        "MJ315 warning private file not ignored",
        "This config will come to have a secrets.toml or a login inside the repository, and "
        ".gitignore does not cover it. `mj doctor --fix` adds the line.",
    )
    SIGNED_OUT = (
        "MJ316 warning not signed in",
        "The profile has no login and no key, or its login has expired and cannot be renewed. "
        "Sign in with `mj login`.",
    )
    SHARED_TOKEN = (
        "MJ317 error two homes hold one token",
        "One login was copied into two homes. A refresh token works once, so the first home to "
        "renew it signs the other out, and a second use can revoke both. Sign in afresh in one,"
        " or give both profiles the same home.",
    )
    NO_CATALOG = (
        "MJ401 error no model catalog",
        "A custom provider's list of models could not be fetched, and none is cached. Without "
        "one, Codex would offer OpenAI's models to that provider.",
    )
    STALE_CATALOG = (
        "MJ402 warning using a cached model catalog",
        "The provider's list of models could not be fetched, so the last good one is used.",
    )
    UNKNOWN_MODEL = (
        "MJ403 error unknown model",
        "`guardian_review_model` names a model that the catalog does not list. The message "
        "lists those that it does.",
    )
    UNLISTED_MODEL = (
        "MJ404 warning model not offered",
        "The default model, or an entry of `models`, is not in the provider's catalog, or the "
        "default model is missing from `models`.",
    )
    MANY_MODELS = (
        "MJ405 warning many models and no list",
        "The provider offers more than 50 models, and the profile has no `models` list to say "
        "which ones are in use.",
    )
    OTHER_CONFIG = (
        "MJ501 error state belongs to another config",
        "This project was last applied from another path, such as a second clone. Two sources "
        "would undo each other's work. `mj apply --move` hands the state over.",
    )
    STALE_PLAN = (
        "MJ502 error plan is out of date",
        "Something that the plan read or would change has changed since it was made. Plan again.",
    )
    WRITE_FAILED = (
        "MJ503 error cannot write",
        "A write failed, most often for lack of space or permission. Every file is still whole,"
        " and the next run finishes the job.",
    )
    STATE_UNREADABLE = (
        "MJ504 error cannot read mj's state",
        "mj's database or its record of a login is damaged, or comes from a newer mj. Neither "
        "holds a login or a conversation.",
    )
    NOT_CONFIRMED = (
        "MJ505 error needs confirmation",
        "The command would ask before going on, and has no terminal to ask on.",
    )
    CANNOT_LAUNCH = (
        "MJ506 error cannot launch",
        "The harness or command could not be started in the session.",
    )
    SESSION_BUSY = (
        "MJ507 warning session kept",
        "A session was not retired, deleted or updated, because it is running, holds the only "
        "copy of a login, or would get a command that nobody has reviewed.",
    )
    REFUSED = (
        "MJ508 error refused",
        "The command does not apply to this session or path. The message says what to do instead.",
    )
    UNSUPPORTED_TARGET = (
        "MJ509 error target not supported",
        "A session's target is disabled, or is not this machine.",
    )
    HOME_UNREADABLE = (
        "MJ510 error cannot read a staged home",
        "A staged home is not a folder that you can read. mj follows no link in its place.",
    )
    POLLING = (
        "MJ511 warning no file events",
        "The kernel gives mj no more file watches, so it polls instead. That works, but uses "
        "more CPU.",
    )
    NOT_INSTALLED = (
        "MJ512 warning harness not installed",
        "The profile's harness is not on PATH. Its home can be staged, but `mj run` cannot "
        "start it.",
    )
    NOT_COPIED = (
        "MJ513 warning conversation not copied",
        "A conversation went on in both homes, so neither version continues the other. Both are"
        " kept where they are.",
    )
    DRIFT = (
        "MJ514 warning session has drifted",
        "Something that mj enforces was changed inside the session. `mj plan` shows it, and `mj"
        " apply` undoes it and sets the session's version aside.",
    )
    GIT_FAILED = (
        "MJ515 error git failed",
        "A git command that mj needs did not succeed.",
    )
    QUOTA_UNKNOWN = (
        "MJ601 warning quota not read",
        "The provider did not say how much quota is left. The profile is still listed, with the "
        "reason.",
    )
    RECORD_SKIPPED = (
        "MJ602 warning usage record not read",
        "A record of a conversation could not be read, so the totals may be too low.",
    )
    NO_RUNTIME = (
        "MJ603 error pinned harness not installed",
        "A harness or ACP bridge that the profile pins could not be resolved or installed.",
    )
    TAMPERED = (
        "MJ604 error package does not match its pin",
        "A download does not have the hash that mj.lock or the config gives for it. It is thrown "
        "away, and nothing of it runs.",
    )
    PROBE_FAILED = (
        "MJ605 warning models not listed",
        "An ACP server did not start or did not answer in time. Its last good answer is used, if "
        "there is one.",
    )
    SIGN_IN_FAILED = (
        "MJ606 error not signed in",
        "A sign-in failed or was abandoned. The login that the profile had is untouched.",
    )
    BAD_TEMPLATE = (
        "MJ701 error template does not render",
        "An instruction template has a syntax error, uses a name that is not defined, or includes "
        "a file that it may not read. Templates see `vars`, `profile`, `harness` and `target`.",
    )
    CANNOT_EXPRESS = (
        "MJ702 error harness cannot express this",
        "A declared MCP server needs something that this harness's settings have no form for. "
        "Leave the harness out with `kinds`, or mark the server `optional`.",
    )
    SERVER_LEFT_OUT = (
        "MJ703 warning optional server will not work",
        "An MCP server with `optional = true` lacks a secret, or cannot be expressed for this "
        "harness. The profile runs without it.",
    )
    DECLARED_TWICE = (
        "MJ704 error declared twice",
        "Two sources give a profile a skill or an MCP server of one name, and neither outranks "
        "the other. Rename one, or leave it out with `only`, `profiles` or `kinds`.",
    )
    NOT_PINNED = (
        "MJ705 error pin missing or stale",
        "mj.lock has no pin for something that the config fetches, or one that was made for "
        "another URL, revision or path. Run `mj lock`, and commit the file.",
    )
    PIN_UNAVAILABLE = (
        "MJ706 error pinned commit not available",
        "A pinned commit is not in the cache and cannot be fetched, or its content does not have "
        "the hash in mj.lock.",
    )
    BREACH = (
        "MJ707 error against policy",
        "A profile's harness version, provider, model, MCP server or permission mode is not one "
        "that `[policy]` allows. The session's own changes count, as do the arguments of a launch.",
    )
    NOT_SIGNED = (
        "MJ708 error config is not a signed commit",
        "With `[git] allowed_signers`, mj compiles only a commit that git verifies against that "
        "file, with no change on top of it. `mj doctor --ci` and `mj diff` still judge any edit.",
    )
    NOT_FOLLOWED = (
        "MJ709 warning branch not followed",
        "`mj watch --git` did not take the branch's newest commit, because the remote did not "
        "answer, the checkout has changes, or the commit failed a check. The last good state runs.",
    )
    NOT_ADOPTED = (
        "MJ710 warning not adopted",
        "`mj adopt` left something in the session, because it holds a secret that no reference "
        "can stand for, or a path that means nothing elsewhere.",
    )
    HOST_UNREACHABLE = (
        "MJ801 error host not reached",
        "An SSH or EC2 machine did not answer in time, refused the connection, has no Python 3.9, "
        "or sent a reply that makes no sense. Only its own sessions are blocked.",
    )
    NO_CLOUD_ACCESS = (
        "MJ802 error no AWS credentials for this session",
        "The profile's role could not be assumed, or its `aws` table does not suit the session. "
        "The session gets no other credentials in their place.",
    )
    NO_GITHUB_TOKEN = (
        "MJ803 warning no GitHub token",
        "The target sets `github_token = true`, but GH_TOKEN and GITHUB_TOKEN are unset and `gh "
        "auth token` gives none.",
    )
    NO_GUARDIAN = (
        "MJ804 warning no guardian on a bare target",
        "The harness runs commands with no sandbox and no reviewer, outside any container.",
    )
    HOST_LEFT_OUT = (
        "MJ805 warning sessions elsewhere left out",
        "The command did its work without some sessions: `mj usage` reads no home on another "
        "machine or in a container, and `mj login` and `mj models` cannot reach a host that does "
        "not answer.",
    )
    SEAT_EMPTY = (
        "MJ901 warning seat not filled",
        "No profile that can be launched offers the model that a seat names, or any model that "
        "`auto` could choose.",
    )
    REVIEW_FAILED = (
        "MJ902 error review did not run",
        "A reviewer could not be started or gave no usable answer. The change has not been "
        "reviewed, and does not count as clean.",
    )
