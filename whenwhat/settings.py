"""Loading a config file, changing its settings, and telling in which settings runs differ."""

import difflib
import re
import runpy
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from ml_collections import ConfigDict

from whenwhat_core.config import flatten
from whenwhat_core.errors import InputError
from whenwhat_core.runs.folder import Manifest

# Changing one of these settings reopens a finished run.
SCHEDULE = frozenset(["train.epochs", "train.max_steps", "train.patience"])
# These may change when a run is resumed.
HARMLESS = SCHEDULE | {
    *("train.checkpoint_every", "train.parallelism", "train.accumulation", "train.shard_optimizer"),
    *("train.steps_per_dispatch", "train.resident_share", "train.deterministic"),
    *("data.source", "data.tfds_dir", "data.published"),
}


def shipped_configs() -> dict[str, Path]:
    """From the wheel or, in an editable install, from the checkout."""
    folder = Path(__file__).parent / "shipped-configs"
    if not folder.is_dir():
        folder = Path(__file__).parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def split_variant(name: str) -> tuple[str, str]:
    """ "tacos:paper" -> ("tacos", "paper")"""
    match = re.fullmatch(r"(.+):(\w*)", name)
    return (match[1], match[2]) if match else (name, "")


def default_workdir(name: str) -> Path:
    file, variant = split_variant(name)
    return Path("runs") / "_".join(filter(None, [Path(file).stem, variant]))


def load_config(name: str | Path) -> ConfigDict:
    """A shipped config by its name, or a file by its path; either may end in `:paper`."""
    file, variant = split_variant(str(name))
    path = shipped_configs().get(file, Path(file))
    if not path.is_file():
        raise InputError(f"{file} is no file, nor one of {', '.join(shipped_configs())}.")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        config = get_config(variant) if variant else get_config()
    except InputError:
        raise
    except Exception as error:  # the file is the user's own code
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path}: get_config must return a ConfigDict.")
    return config


def override(config: ConfigDict, texts: Mapping[str, str]) -> None:
    """Sets each dotted name to its text, read as the type that the setting has, or as None."""
    settings = flatten(config.to_dict())
    for name, text in texts.items():
        if name not in settings:
            close = difflib.get_close_matches(name, settings, n=1)
            hint = f" Did you mean --config.{close[0]}?" if close else ""
            raise InputError(f"There is no setting --config.{name}.{hint}")
        config.update_from_flattened_dict({name: _parsed(name, text, settings[name])})


def _parsed(name: str, text: str, present: object) -> object:
    if text == "None":
        return None
    if not isinstance(present, bool | int | float | None):
        return text
    form: Any = bool if isinstance(present, bool) else int | float
    try:
        return msgspec.convert(re.sub(r"^\.", "0.", text), form, strict=False)
    except msgspec.ValidationError:
        if present is None:  # It may take a name. The setting's annotation is checked later.
            return text
        kind = "True or False" if form is bool else "a number"
        raise InputError(f"--config.{name} must be {kind}, not {text!r}.") from None


def result_settings(runs: Sequence[Manifest]) -> list[dict[str, Any]]:
    """For each run, the settings that its results depend on, without the seed.

    Annotations count by their content. Runs with the same ones get the same paths, and a digest
    tells apart those that had different ones at the same paths.
    """
    ignored, files = HARMLESS - SCHEDULE | {"seed", "data.test"}, ("data.train", "data.val")
    flat = [flatten(run.config) for run in runs]
    paths: dict[str, dict[str, Any]] = {}
    for run, settings in zip(runs, flat, strict=True):
        settings |= paths.setdefault(run.data_digest, {name: settings.get(name) for name in files})
    if len({repr(each) for each in paths.values()}) < len(paths):
        for run, settings in zip(runs, flat, strict=True):
            settings["annotations"] = run.data_digest[:8]
    return [{name: each[name] for name in each if name not in ignored} for each in flat]


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names whose values are not the same in all."""
    names = dict.fromkeys(name for each in settings for name in each)
    return [n for n in names if any(each.get(n) != settings[0].get(n) for each in settings)]
