"""A run's loggers: TensorBoard, and the user's own, which continue their run after a resume."""

import copy
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger

# What each of Lightning's loggers calls the identity that it reports as `version`.
IDENTITY_ARGUMENTS = ("run_id", "experiment_key", "id", "version")


def continued(setting: Any, run: Path, versions: dict[str, Any]) -> Any:
    """The config's `trainer.logger`, writing inside the run, and going on under the `versions` that it had."""
    setting = copy.deepcopy(setting)
    for recipe in setting if isinstance(setting, list) else [setting]:
        if not isinstance(recipe, dict):
            continue
        arguments = recipe.setdefault("init_args", {})
        if arguments.get("save_dir") == ".":
            arguments["save_dir"] = str(run)
        identities = [name for name in IDENTITY_ARGUMENTS if name in arguments]
        version = versions.get(recipe["class_path"].rpartition(".")[2])
        if identities and version is not None and all(arguments[name] is None for name in identities):
            arguments[identities[0]] = version
    return setting


def tensorboard(run: Path, resumed_at: int | None) -> TensorBoardLogger:
    """Events from after the checkpoint are hidden, since the run is about to write them again."""
    purge_step = None if resumed_at is None else resumed_at + 1
    return TensorBoardLogger(
        run, name="", version="", default_hp_metric=False, purge_step=purge_step, max_queue=1000, flush_secs=10
    )
