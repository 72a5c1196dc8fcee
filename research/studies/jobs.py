"""What a study's workers do. The study's own process never imports this, nor torch."""

import logging
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

from research.errors import Diverged, InputError, Interrupted, RunError
from research.files import dump_yaml, write_text
from research.studies.design import Cell
from research.studies.processes import Tell, handling_stop_signals
from research.training import run
from research.training.config import Config, chosen_keys, resolve
from research.training.folder import RunBusy as RunBusy
from research.training.folder import RunFolder, provenance


def describe_machine(tell: Tell) -> dict[str, Any]:
    gpus = torch.cuda.device_count()
    hardware = provenance()["hardware"] | {"gpu": torch.cuda.get_device_name() if gpus else None}
    return provenance() | {"hardware": hardware, "gpus": gpus}


def resolve_all(tell: Tell, cells: list[Cell]) -> list[Config]:
    configs = []
    for cell in cells:
        try:
            configs.append(resolve(cell.config, cell.overrides))
        except InputError as error:
            raise InputError(f"{cell.variant} on {cell.task}: {error}") from error
    return configs


def resolve_with_choices(tell: Tell, cells: list[Cell]) -> list[tuple[Config, list[str]]]:
    return [(config, chosen_keys(config)) for config in resolve_all(tell, cells)]


def validate_all(tell: Tell, configs: dict[str, Config]) -> None:
    for name, config in configs.items():
        try:
            run.validate(_importable(config))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        except Exception:  # not bad input: its own runs will fail and say why, and the others go on
            continue


def train(tell: Tell, config: Config, out: Path, config_file: Path | None, keep_replay: bool) -> None:
    """With `config_file`, the run gets a command of its own, since it starts further ranks."""
    logging.getLogger("research").addHandler(logging.StreamHandler())
    logging.getLogger("research").setLevel(logging.INFO)
    if config_file:
        write_text(config_file, dump_yaml(config))
        _fit_by_command(tell, config_file, RunFolder(out))
    else:
        try:
            run.fit(_importable(config), out, lambda steps, budget, _: tell(steps / budget))
        except Diverged:
            _tidy(out, keep_replay)
            raise
    _tidy(out, keep_replay)


def _tidy(out: Path, keep_replay: bool) -> None:
    if not keep_replay:
        with handling_stop_signals(signal.SIG_IGN):
            RunFolder(out).discard_replay()


def _importable(config: Config) -> Config:
    """`resolve` would have done this, but it ran in another process."""
    sys.path += [folder for folder in [str(Path.cwd()), *config["python_path"]] if folder not in sys.path]
    return config


def _fit_by_command(tell: Tell, config_file: Path, folder: RunFolder) -> None:
    if folder.summary:
        with folder.locked():  # raises RunBusy, which an exit status could not tell from bad input
            pass
    command = subprocess.Popen([sys.executable, "-m", "research", "fit", str(config_file), "--out", str(folder.path)])
    stopped: list[int] = []

    def relay(number: int, frame: Any) -> None:
        stopped.append(number)
        command.terminate()

    with handling_stop_signals(relay):
        command.wait()
    status = folder.summary.get("status")
    if status in ("finished", "diverged"):
        return
    if stopped:
        raise Interrupted("Stopped by a signal.")
    raise RunError(folder.summary.get("error") or f"research fit ended with exit code {command.returncode}.")
