"""Where the config and mj's data lie."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from mj.schema.diagnostics import Place, Rule, fault

CONFIG_FILE = "config.toml"
LOCAL_FILE = "config.local.toml"
LOCK_FILE = "mj.lock"
SECRETS_FILE = "secrets.toml"


def user_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def xdg(environ: Mapping[str, str], variable: str, default: str) -> Path:
    value = environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else user_home(environ) / default


def data_dir(environ: Mapping[str, str]) -> Path:
    default = xdg(environ, "XDG_DATA_HOME", ".local/share") / "mj"
    return Path(os.path.realpath(environ.get("MJ_DATA_DIR") or default))


def config_path(given: Path | None, environ: Mapping[str, str]) -> Path:
    """Where the config is, or would be."""
    path = given or _default_config(environ)
    is_folder = os.path.isdir(path) or (given and not os.path.exists(path) and not path.suffix)
    return path / CONFIG_FILE if is_folder else path


def layers(config: Path) -> list[Path]:
    return [config, config.with_name(LOCAL_FILE)]


def find_config(given: Path | None, environ: Mapping[str, str]) -> Path:
    """The config file. The current directory is never read unasked: it may be anyone's."""
    path = config_path(given, environ)
    if os.path.exists(path):
        return Path(os.path.realpath(path.parent), path.name)
    if not given and os.path.isfile(CONFIG_FILE):
        remedy = f"To use the {CONFIG_FILE} in this directory, pass `-c .`"
    else:
        remedy = "Run `mj setup` to write one, or name another with `-c PATH` or MJ_CONFIG_DIR."
    raise fault(Rule.NO_CONFIG, f"there is no config at {path}", remedy, Place(path))


def _default_config(environ: Mapping[str, str]) -> Path:
    if folder := environ.get("MJ_CONFIG_DIR"):
        # A session whose config has another name is told so in MJ_CONFIG_FILE.
        named = Path(environ.get("MJ_CONFIG_FILE", ""))
        return named if named.parent == Path(folder) and named.name else Path(folder, CONFIG_FILE)
    base = xdg(environ, "XDG_CONFIG_HOME", ".config")
    if sys.platform == "darwin":
        base = user_home(environ) / "Library/Application Support"
    return base / "mjolnir" / CONFIG_FILE
