"""Saving a run so that a kill at any moment leaves a whole checkpoint."""

import contextlib
import logging
import shutil
from pathlib import Path
from typing import Any

from lightning import Trainer

from research import ranks
from research.core import sharding
from research.core.errors import Diverged, InputError, RunError
from research.engine.datamodule import ReplayDataModule
from research.replay.archive import Archive, rank_folder, rank_folders
from research.runs.folder import RunFolder, load_checkpoint
from research.util import shard_files

log = logging.getLogger(__name__)

DATA_KEY = ReplayDataModule.__qualname__


def save(trainer: Trainer, data: ReplayDataModule, folder: RunFolder, with_replay: bool) -> None:
    """Write replay, then the checkpoint that names it, and only then drop what no checkpoint needs. All ranks call."""
    trained = (
        (name, each.detach()) for name, each in trainer.lightning_module.named_parameters() if each.requires_grad
    )
    broken = next((name for name, values in trained if not sharding.own_part(values).isfinite().all()), None)
    if name := next(filter(None, ranks.gather(broken)), None):
        raise Diverged(f"The weights {name} are NaN or infinite at update {data.rounds.counters.updates:,}.")
    staged = folder.checkpoints / "next.ckpt"
    try:
        data.prepared_state = state = data.rounds.save(data.archive if with_replay else None)
        trainer.save_checkpoint(staged, weights_only=False)
    except (OSError, RuntimeError) as error:
        # Torch's zip writer buries a failed write under an error of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        if data.archive is not None:
            data.archive.prune()
        raise RunError(
            f"Cannot save a checkpoint: {cause.strerror}. The last one in {folder.path} is intact."
        ) from error
    finally:
        data.prepared_state = None
    if trainer.is_global_zero:
        if folder.last.exists():
            _keep_as(folder.last, folder.previous)
        staged.replace(folder.last)
        shard_files.prune(staged)
        if data.replay_dir is not None:
            _drop_departed_ranks(folder, data.replay_dir, trainer.world_size)
    trainer.strategy.barrier()
    if with_replay and data.archive is not None:
        data.archive.commit(state["manifests"][trainer.global_rank])


def _drop_departed_ranks(folder: RunFolder, replay_dir: Path, count: int) -> None:
    """The replay of ranks that the run no longer has, once the checkpoint before the last is without them too."""
    departed = [each for rank, each in rank_folders(replay_dir).items() if rank >= count]
    with contextlib.suppress(InputError):
        if departed and load_checkpoint(folder.previous)[DATA_KEY]["ranks"] <= count:
            for each in departed:
                shutil.rmtree(each, ignore_errors=True)


def _keep_as(path: Path, other: Path) -> None:
    """Link where the file system can, so that there is no moment without a `last.ckpt`."""
    other.unlink(missing_ok=True)
    try:
        other.hardlink_to(path)
    except OSError:
        path.replace(other)


def find(folder: RunFolder, replay_dir: Path | None) -> tuple[Path, dict[str, Any]] | None:
    """The newest checkpoint that is whole, together with its replay in `replay_dir`. None if there never was one."""
    problems = []
    for path, checkpoint in folder.readable_checkpoints():
        try:
            for index, manifest in enumerate(checkpoint[DATA_KEY].get("manifests", []) if replay_dir else []):
                assert replay_dir is not None
                Archive(rank_folder(replay_dir, index)).check(manifest)
        except InputError as error:
            log.warning(error)
            problems.append(str(error))
            continue
        if path != folder.last:
            log.warning(f"Falling back to the checkpoint before it, {path}.")
        return path, checkpoint
    if problems:
        raise InputError(
            f"{problems[0]}\nRestore it, on a disk that all nodes share, or go on without: --run.save_replay false"
        )
    if folder.last.exists() or folder.previous.exists():
        raise InputError(f"No checkpoint in {folder.checkpoints} can be read. Restore one, or choose another --out.")
    if folder.summary.get("status") == "finished":
        raise InputError(
            f"{folder.path} has finished, but its checkpoints are gone. Restore them, or choose another --out."
        )
    if folder.summary.get("env_steps") or folder.summary.get("updates"):
        log.warning(f"{folder.path} has no checkpoint, so it starts again from step 0.")
    return None
