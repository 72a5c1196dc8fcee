"""What replay, checkpoints and one R2D2 update cost."""

import tempfile
import time
from dataclasses import replace

import numpy as np
import torch
from lightning import Trainer

from research.replay import Proportional, RankBased, Replay, Uniform, Window
from research.replay.ring import Storage
from research.replay.store import Layout
from research.rows import Chunk
from research.training.config import build_data, build_method, resolve
from research.training.recorder import Recorder
from research.training.rounds import RoundCallback, Rounds
from research.training.run import fit

SELECTORS = {"uniform": Uniform, "proportional": lambda: Proportional(0.6, 0.4), "rank": lambda: RankBased(0.7, 0.5)}


def atari_bytes_per_step() -> float:
    """Everything that R2D2's replay allocates at the paper's capacity, over that capacity."""
    config = resolve("r2d2/atari", {"data.num_envs": 1, "data.capacity": 1000})
    data = build_data(config)
    method = build_method(config, data.spec)
    layout, sampler = data.plan(method, torch.device("cpu")), method.sampler()
    sampler.attach(replace(layout, streams=256, capacity=4_000_000, storage=Storage(torch.device("meta"))))
    return sampler.nbytes / 4_000_000


def fill(sampler, layout: Layout, rows: int, rows_at_once: int) -> None:
    """Add rows of noise, in episodes of `rows_at_once`."""
    shape = (rows_at_once, layout.streams)
    columns = {name: torch.zeros(*shape, *like.shape, dtype=like.dtype) for name, like in layout.example.items()}
    columns["obs"] = torch.randint_like(columns["obs"], 255)
    columns["is_first"][0] = True
    columns = {name: values.to(layout.storage.device) for name, values in columns.items()}
    for _ in range(rows // (rows_at_once * layout.streams)):
        sampler.add(Chunk(columns, np.arange(layout.streams)))


def sampling_microseconds(selector: str, rows: int) -> float:
    """Drawing 32 transitions from a full replay and writing their priorities back, with ranks' sorting shared out."""
    example = {"obs": torch.zeros(4), "reward": torch.zeros(()), "is_first": torch.tensor(False)}
    layout = Layout(example, 1, rows, Storage(torch.device("cpu")))
    sampler = Replay(Window(2), 32, SELECTORS[selector]())
    sampler.attach(layout, lambda window: torch.rand(window.size))
    fill(sampler, layout, rows, rows // 100)
    progress, priorities = torch.zeros(()), torch.rand(2000, 32)
    sampler.sample(progress)
    started = time.perf_counter()
    sampler.between_updates(0)
    sorting_seconds = (time.perf_counter() - started) / max(1, rows // RankBased.SLOTS_SORTED_PER_UPDATE)
    started = time.perf_counter()
    for priority in priorities:
        sampler.write_back(sampler.sample(progress), {"priority": priority})
    return 1e6 * ((time.perf_counter() - started) / len(priorities) + sorting_seconds)


class TimeCheckpoints(RoundCallback):
    """Fills replay and saves it whole, then trains for `seconds` and saves again."""

    results: tuple[float, float]

    def __init__(self, seconds: float) -> None:
        self.seconds, self.started = seconds, None

    def on_round_end(self, trainer: Trainer, rounds: Rounds) -> None:
        if self.started is None:
            fill(rounds.sampler, rounds.layout, rounds.layout.capacity, 500)
            self.whole_seconds, self.started = self._save(trainer), time.perf_counter()
        elif (trained := time.perf_counter() - self.started) > self.seconds:
            TimeCheckpoints.results = (100 * self._save(trainer) / trained, self.whole_seconds)
            trainer.should_stop = True

    def _save(self, trainer: Trainer) -> float:
        started = time.perf_counter()
        next(each for each in trainer.callbacks if isinstance(each, Recorder)).save()
        return time.perf_counter() - started


def checkpoint_costs(capacity: int, seconds: float) -> tuple[float, float]:
    """For DQN on Pong: a checkpoint's percentage of the training since the last, and the seconds to save all replay."""
    timer = {"class_path": f"{__name__}.TimeCheckpoints", "init_args": {"seconds": seconds}}
    settings = {"data.capacity": capacity, "data.warmup_fraction": 0, "score.source": "training"}
    with tempfile.TemporaryDirectory() as out:
        fit(resolve("dqn/atari", settings | {"trainer.callbacks": [timer], "trainer.accelerator": "cpu"}), out)
    return TimeCheckpoints.results


class TimeUpdates(RoundCallback):
    """Times the fourth round, which is nearly all updates. Those before it fill replay, compile and capture."""

    milliseconds: float

    def on_round_end(self, trainer: Trainer, rounds: Rounds) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        if rounds.counters.rounds == 1:
            fill(rounds.sampler, rounds.layout, rounds.layout.capacity, 500)
        elif rounds.counters.rounds == 4:
            seconds, updates = time.perf_counter() - self.started, rounds.counters.updates - self.updates
            TimeUpdates.milliseconds, trainer.should_stop = 1e3 * seconds / updates, True
        self.started, self.updates = time.perf_counter(), rounds.counters.updates


def r2d2_update_milliseconds(updates: int, batch_size: int) -> float:
    """Sampling, both unrolls of 121 frames, the optimiser step and the new priorities."""
    settings = {
        "data.num_envs": 1,
        "data.capacity": 1000 * updates,
        "data.warmup_fraction": 0,
        "score.source": "training",
    }
    settings |= {"data.updates_per_step": updates, "model.batch_size": batch_size}
    with tempfile.TemporaryDirectory() as out:
        timer = {"trainer.callbacks": [f"{__name__}.TimeUpdates"], "run.save_replay": False}
        fit(resolve("r2d2/atari", settings | timer), out)
    return TimeUpdates.milliseconds
