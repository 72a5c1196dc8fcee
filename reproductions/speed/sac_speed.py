"""SAC and RLPD: whole training loops on HalfCheetah, at equal networks, batches, update ratios and threads."""

import tempfile
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import torch
from measuring import REPEATS, call, race, row

from research.datasets.trajectories.recording import record
from research.errors import import_extra
from research.training.config import resolve
from research.training.rounds import RoundCallback
from research.training.run import fit

PEER = "Stable-Baselines3"
THREADS = 2
SAC = "SAC on HalfCheetah"
ENSEMBLE = "SAC with 10 critics and 20 updates a step"
RLPD = "RLPD at the paper's size"


class Stopwatch(RoundCallback):
    """Notes the time at the end of two steps' updates."""

    marks: ClassVar[list[float]] = []

    def __init__(self, steps: list[int]) -> None:
        self.steps = steps

    def on_round_end(self, trainer, rounds):
        if rounds.counters.env_steps in self.steps:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            self.marks.append(time.perf_counter())


def _ours(config, steps, overrides, untimed_steps=2):
    """Steps a second once it has begun to learn. Its logs are written inside the timed span."""
    span = [untimed_steps, untimed_steps + steps]
    stopwatch = {"class_path": f"{__name__}.Stopwatch", "init_args": {"steps": span}}
    settings = {"steps": span[1], "data.warmup_fraction": 0, "trainer.callbacks": [stopwatch]}
    with tempfile.TemporaryDirectory() as out:
        fit(resolve(config, overrides | settings), out)
    return steps / (Stopwatch.marks[-1] - Stopwatch.marks[0])


def _theirs(steps, **settings):
    torch.set_num_threads(THREADS)
    peer = import_extra("stable_baselines3", "bench")
    model = peer.SAC("MlpPolicy", "HalfCheetah-v5", learning_starts=0, device="cpu", **settings).learn(2)
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - started)


def sac(steps):
    return _ours("sac/mujoco", steps, {"trainer.accelerator": "cpu", "run.threads": THREADS})


def sac_peer(steps):
    return _theirs(steps)


def ensemble(steps):
    """RLPD's critics, LayerNorm included, which the peer's lack."""
    critics = {"model.critics": 10, "model.layer_norm": True, "model.actor_value": "mean"}
    updates = {"model.actor_period_updates": 20, "data.updates_per_step": 20}
    return _ours("sac/mujoco", steps, {"trainer.accelerator": "cpu", "run.threads": THREADS} | critics | updates)


def ensemble_peer(steps):
    return _theirs(steps, gradient_steps=20, policy_kwargs={"n_critics": 10})


def rlpd(steps):
    """On random data. The first steps, which compile and capture the graphs, are not timed."""
    env, is_smoke = gymnasium.make("HalfCheetah-v5"), steps < 10
    with tempfile.TemporaryDirectory() as folder:
        record(lambda _: env.action_space.sample(), env, Path(folder, "data"), episodes=1 if is_smoke else 100)
        overrides = {"dataset": f"{folder}/data", "run.compile": True, "run.eval_every": None, "run.eval_episodes": 1}
        return _ours("rlpd/mujoco", steps, overrides, untimed_steps=2 if is_smoke else 20)


def rows(tier, smoke):
    repeats = 1 if smoke else REPEATS
    if tier == "gpu":
        yield row(RLPD, [call("sac_speed.rlpd", 1 if smoke else 4000) for _ in range(repeats)], "steps/s", 180)
        return
    yield race(SAC, "sac_speed.sac", "sac_speed.sac_peer", PEER, 3 if smoke else 300, 1.5, repeats)
    raced = race(ENSEMBLE, "sac_speed.ensemble", "sac_speed.ensemble_peer", PEER, 1 if smoke else 5, 1.8, repeats)
    note = "the peer also updates its actor 20 times a step, and takes its target from all 10 critics"
    yield raced | {"details": f"{raced['details']}; {note}"}
    yield row(RLPD, [], "steps/s", 180)
