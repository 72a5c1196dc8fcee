"""The one DataModule. It never asks which method it serves."""

import tempfile
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import LightningDataModule

from research import imports
from research.envs import EnvConfig
from research.errors import InputError, check_choice, check_positive, check_range
from research.methods import Method
from research.replay.archive import Archive
from research.replay.ring import Storage
from research.replay.store import Layout
from research.rows import Spec
from research.sources import Collector, Source, Workers
from research.training import memory
from research.training.rounds import Pacing, Rounds
from research.training.updates import Updates


class ReplayDataModule(LightningDataModule):
    """Collects rows from a source, and cuts them into batches with the method's sampler.

    Args:
        env: The environment, or its id.
        source: In place of an environment, a `research.sources.Source`, by `class_path`.
        steps: The budget: agent steps over all ranks, or updates if nothing acts.
        num_envs: Environments on each rank.
        round_steps: Steps that each environment takes between two bouts of updates.
        capacity: Rows of replay on each rank.
        updates_per_step: Optimiser steps for each agent step, exactly, once the warm-up is over.
        warmup_fraction: The share of the budget collected before the first update.
        workers: Actors on each rank, which share its environments. With 0, the learner's own process acts.
        actors: Where workers run: `processes` on this machine, `ray` for a local Ray, or a Ray cluster's HOST:PORT.
        actors_share_device: Workers act on the learner's GPU, and not on their CPUs.
        preempt_share: Once this share of all actors have finished a synchronous round, the stragglers stop.
        asynchronous: Keep stepping while the learner trains. Without workers, that takes a simulator with threads.
        max_lag_rounds: How many rounds the learner may run ahead of its slowest asynchronous worker.
        refresh_steps: Steps of one environment between refreshes of the actors' weights. With 0, every round.
        storage: Where replay lives. `auto` is the GPU if it fits there, and otherwise the host's memory.
        replay_dir: Where checkpoints keep replay and simulators, and where `disk` storage maps its files.
        fast: Run updates outside Lightning's loop wherever nothing could tell.
        schedule_steps: The horizon of schedules, if not `steps`. An extended run keeps its first one here.
        seed: Seeds the environments. By default, torch's own seed.
    """

    def __init__(
        self,
        env: EnvConfig | str | None = None,
        source: imports.Recipe | None = None,
        steps: int = 100_000,
        num_envs: int = 1,
        round_steps: int = 10,
        capacity: int = 10_000,
        updates_per_step: float = 0.1,
        warmup_fraction: float = 0.02,
        workers: int = 0,
        actors: str = "processes",
        actors_share_device: bool = False,
        preempt_share: float | None = None,
        asynchronous: bool = False,
        max_lag_rounds: int = 4,
        refresh_steps: int = 0,
        storage: Literal["auto", "gpu", "host", "disk"] = "auto",
        replay_dir: str | None = None,
        fast: bool = True,
        schedule_steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        check_range(1, 1e15, steps=steps, capacity=capacity, schedule_steps=schedule_steps)
        check_range(1, 1e6, num_envs=num_envs, round_steps=round_steps, max_lag_rounds=max_lag_rounds)
        check_range(0, workers=workers, refresh_steps=refresh_steps, seed=seed)
        check_range(0, 1, warmup_fraction=warmup_fraction)
        check_range(0.01, 1, preempt_share=preempt_share)
        check_positive(updates_per_step=updates_per_step)
        if preempt_share and asynchronous:
            raise InputError("data.preempt_share is for synchronous rounds: asynchronous ones wait for no straggler.")
        check_choice("storage", storage, ("auto", "gpu", "host", "disk"))
        if (env is None) == (source is None):
            raise InputError("Name either data.env (as with --env CartPole-v1) or data.source.")
        self.env = EnvConfig(env) if isinstance(env, str) else env
        self._recipe, self._source = source, None
        self.num_envs, self.workers = num_envs, workers or int(actors != "processes")
        self.actors, self.actors_share_device, self.preempt_share = actors, actors_share_device, preempt_share
        self.asynchronous, self.max_lag_rounds = asynchronous, max_lag_rounds
        self.capacity, self.storage, self.fast = int(capacity), storage, fast
        self.replay_dir = Path(replay_dir) if replay_dir else None
        self.seed = torch.initial_seed() if seed is None else seed
        horizon = int(schedule_steps or steps)
        ratio = Fraction(updates_per_step).limit_denominator(10**9)
        self.pacing = Pacing(int(steps), horizon, round_steps, round(warmup_fraction * horizon), ratio, refresh_steps)
        self.archives_every_checkpoint = True  # `research fit` archives for its own checkpoints only
        self.restores_replay = True
        self.prepared_state: dict[str, Any] | None = None
        self._saved: dict[str, Any] | None = None

    _source: Source | None

    @property
    def source(self) -> Source:
        if self._source is None:
            if self.env is None:
                assert self._recipe is not None
                self._source = imports.build(self._recipe, seed=self.seed)
            elif self.workers:
                timing = (self.asynchronous, self.max_lag_rounds, self.preempt_share)
                self._source = Workers(
                    self.env, self.num_envs, self.workers, *timing, self.actors, self.actors_share_device
                )
            else:
                self._source = Collector(self.env, self.num_envs, self.asynchronous, self.preempt_share)
        assert self._source is not None
        return self._source

    @property
    def spec(self) -> Spec:
        """The spaces, to build a method with."""
        return self.source.spec

    def plan(self, method: Method, device: torch.device, ranks: int = 1, ranks_here: int = 1, parts: int = 1) -> Layout:
        """Decide where replay lives, and refuse what cannot work, without allocating anything."""
        if not isinstance(method, Method):
            raise InputError(f"{type(method).__name__} must subclass research.Method.")
        if method.spec != self.spec:
            raise InputError(f"The method was built for the spaces {method.spec},\nbut the data has {self.spec}.")
        sampler, source = method.sampler(), self.source
        if sampler.batch_size % (ranks * parts):
            raise InputError(
                f"The batch size, {sampler.batch_size}, is global, and cannot be divided over {ranks} rank(s) × "
                f"{parts} accumulated batch(es). Make it a multiple of {ranks * parts}."
            )
        layout = Layout(
            source.example(method.policy(explore=True)),
            source.streams,
            self.capacity,
            Storage(torch.device("meta")),
            self.pacing.round_steps,
            source.rounds_ahead,
            tuple(self.spec["observation"]),
            self.spec["frame_stack"],
            ranks,
        )
        sampler.attach(layout)
        scratch = self.replay_dir or Path(tempfile.gettempdir())
        return replace(layout, storage=memory.place(sampler.nbytes, self.storage, device, scratch, ranks_here))

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        assert trainer is not None
        if stage != "fit":
            raise InputError("This DataModule only trains. Score a policy with `research evaluate` or `load_policy`.")
        method: Any = trainer.lightning_module
        ranks = trainer.world_size
        layout = self.plan(
            method, trainer.strategy.root_device, ranks, trainer.num_devices, trainer.accumulate_grad_batches
        )
        self.rounds = Rounds(method, self.source, layout, self.pacing, self.seed, trainer)
        self.archive = Archive(self.replay_dir / f"rank{trainer.global_rank}") if self.replay_dir else None
        self.updates = Updates(method, self.rounds, self.fast, start=self._start)
        # First, so that targets and priorities are written before any other callback sees the update.
        callbacks: list[Any] = trainer.callbacks  # type: ignore[attr-defined]
        callbacks[:] = [self.updates, *(each for each in callbacks if not isinstance(each, Updates))]

    def _start(self) -> None:
        saved, self._saved = self._saved, None
        self.rounds.start(saved, self.archive if self.restores_replay else None)

    def train_dataloader(self) -> Updates:
        return self.updates

    def state_dict(self) -> dict[str, Any]:
        if not self.archives_every_checkpoint or self.archive is None:
            return self.prepared_state or self.rounds.save(None)
        state = self.rounds.save(self.archive)
        self.archive.commit(state["manifests"][self.rounds.rank])
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict

    def teardown(self, stage: str) -> None:
        source, self._source = self._source, None
        if source is not None:
            source.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")
