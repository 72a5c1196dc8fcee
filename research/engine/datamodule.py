"""The one DataModule. It never asks which method it serves."""

import contextlib
import math
import tempfile
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import LightningDataModule

from research.config import imports
from research.core.errors import InputError, check_choice, check_positive, check_range
from research.core.rows import Spec
from research.datasets import Where, open_dataset
from research.engine import lightning_compat, placement, watchers
from research.engine.loop import Loop
from research.engine.rounds import Pacing, Rounds
from research.engine.shortcuts import Compile, Shortcuts
from research.envs import EnvConfig, make_envs
from research.envs.factory import time_limit
from research.envs.goal_reward import GoalReward
from research.methods import Method
from research.replay import Dataset, Sampler
from research.replay.archive import Archive, rank_folder
from research.replay.ring import Storage
from research.replay.store import Layout
from research.sources import Collector, NoRows, Source, Workers


class ReplayDataModule(LightningDataModule):
    """Collects rows from a source, and cuts them into batches with the method's sampler.

    Args:
        env: The environment, or its id.
        source: In place of an environment, a `research.sources.Source`, by `class_path`.
        dataset: Fixed data: a path, a Minari id, or a list of them. docs/datasets.md has the formats.
        dataset_options: How to read and sample it.
        val_dataset: Data to evaluate on.
        val_fraction: Without `val_dataset`, the share of the dataset to hold out. It is the same for every seed.
        collect: Act in the environment while training. Without it, the environment is for evaluation alone.
        steps: The budget: agent steps over all ranks, or updates if nothing acts.
        epochs: In place of `steps`, passes over the dataset.
        num_envs: Environments on each rank.
        round_steps: Steps that each environment takes between two bouts of updates.
        capacity: Rows of replay on each rank.
        updates_per_step: Optimiser steps for each agent step, exactly, once the warm-up is over.
        replay_ratio: In place of `updates_per_step`, replayed steps for each agent step.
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
        fast: Take the shortcuts that docs/architecture.md lists. Set it to false when debugging: every update is then
            one of Lightning's own steps, and every action and batch is plain Python.
        schedule_steps: The horizon of schedules, if not `steps`. An extended run keeps its first one here.
        seed: Seeds the environments. By default, torch's own seed.
        compile: Compile the update and acting with torch's Inductor. `auto` does so in a run long enough to gain.
    """

    def __init__(
        self,
        env: EnvConfig | str | None = None,
        source: imports.Recipe | None = None,
        dataset: Where | None = None,
        dataset_options: dict | None = None,
        val_dataset: Where | None = None,
        val_fraction: float = 0.0,
        collect: bool = True,
        steps: int = 100_000,
        epochs: float | None = None,
        num_envs: int = 1,
        round_steps: int = 10,
        capacity: int = 10_000,
        updates_per_step: float = 0.1,
        replay_ratio: float | None = None,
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
        compile: Compile = "auto",
    ) -> None:
        super().__init__()
        check_range(1, 1e15, steps=steps, capacity=capacity, schedule_steps=schedule_steps)
        check_range(1, 1e6, num_envs=num_envs, round_steps=round_steps, max_lag_rounds=max_lag_rounds)
        check_range(0, workers=workers, refresh_steps=refresh_steps, seed=seed)
        check_range(0, 1, warmup_fraction=warmup_fraction)
        check_range(0.01, 1, preempt_share=preempt_share)
        check_range(0, 0.9, val_fraction=val_fraction)
        check_positive(updates_per_step=updates_per_step, replay_ratio=replay_ratio, epochs=epochs)
        if preempt_share and asynchronous:
            raise InputError("data.preempt_share is for synchronous rounds: asynchronous ones wait for no straggler.")
        check_choice("compile", str(compile).lower(), ("auto", "true", "false"))
        check_choice("storage", storage, ("auto", "gpu", "host", "disk"))
        if env is not None and source is not None:
            raise InputError("Name either data.env (as with --env CartPole-v1) or data.source.")
        self.collects = collect and env is not None
        if not self.collects and source is None and dataset is None:
            raise InputError(f"There is nothing to learn from. Add {'--env ID or ' * collect}--dataset PATH.")
        if epochs and self.collects:
            raise InputError("--epochs is for fixed datasets. A run that acts in an environment takes --steps.")
        self._where, self._val_where, self._options = dataset, val_dataset, dataset_options or {}
        self.val_fraction, self.epochs, self.replay_ratio = val_fraction, epochs, replay_ratio
        self.env = EnvConfig(env) if isinstance(env, str) else env
        self._recipe, self._source = source, None
        self.num_envs, self.workers = num_envs, workers or int(actors != "processes")
        self.actors, self.actors_share_device, self.preempt_share = actors, actors_share_device, preempt_share
        self.asynchronous, self.max_lag_rounds = asynchronous, max_lag_rounds
        self.capacity, self.storage, self.fast = int(capacity), storage, fast
        self.compile = compile
        self.replay_dir = Path(replay_dir) if replay_dir else None
        self.seed = torch.initial_seed() if seed is None else seed
        ratio = Fraction(updates_per_step).limit_denominator(10**9)
        self.pacing, self.warmup_fraction = Pacing(0, 0, round_steps, 0, ratio, refresh_steps), warmup_fraction
        self.set_budget(steps, schedule_steps)
        self.archives_every_checkpoint = True  # `research fit` archives for its own checkpoints only
        self.restores_replay = True
        self.kept_action: dict[str, Any] | None = None  # with the bounds of the run that the weights come from
        self.prepared_state: dict[str, Any] | None = None
        self._saved: dict[str, Any] | None = None

    _source: Source | None

    def set_budget(self, steps: int, schedule_steps: int | None) -> None:
        self._schedule_steps, horizon = schedule_steps, int(schedule_steps or steps)
        warmup_steps = round(self.warmup_fraction * horizon)
        self.pacing = replace(self.pacing, budget=int(steps), horizon=horizon, warmup_steps=warmup_steps)

    @cached_property
    def datasets(self) -> tuple[Dataset | None, Dataset | None]:
        """For training, and held out."""
        training, held_out = (
            None if where is None else open_dataset(where, **self._options) for where in (self._where, self._val_where)
        )
        if self.env is not None and (opened := [each for each in (training, held_out) if each is not None]):
            spec, limit = self._env_spec(), time_limit(self.env)
            for dataset in opened:
                if limit:
                    dataset.assume_time_limit(limit)
                dataset.conform(spec)
        elif training is not None and held_out is not None and held_out.spec != training.spec:
            held_out.conform(training.spec)
        if training is not None and held_out is not None:
            held_out.share_tasks(training)
        if training is not None and held_out is None and self.val_fraction:
            return training.split(self.val_fraction, seed=0)
        return training, held_out

    def _env_spec(self) -> Spec:
        assert self.env is not None
        if self.collects:
            return self.source.spec
        with contextlib.closing(make_envs(self.env, 1)) as envs:
            return envs.codec.spec

    @property
    def source(self) -> Source:
        if self._source is None:
            if self._recipe is not None:
                dataset, validation = self.datasets
                self._source = imports.build(self._recipe, seed=self.seed, dataset=dataset, validation=validation)
            elif self.env is None or not self.collects:
                assert self.datasets[0] is not None
                self._source = NoRows(self.datasets[0].spec)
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
        return self.source.spec | ({"action": self.kept_action} if self.kept_action else {})

    def plan(self, method: Method, device: torch.device, ranks: int = 1, ranks_here: int = 1, parts: int = 1) -> Layout:
        """Decide where replay lives, and refuse what cannot work, without allocating anything."""
        if not isinstance(method, Method):
            raise InputError(f"{type(method).__name__} must subclass research.Method.")
        if method.spec != self.spec:
            raise InputError(f"The method was built for the spaces {method.spec},\nbut the data has {self.spec}.")
        sampler = method.sampler()
        if sampler.batch_size % (ranks * parts):
            raise InputError(
                f"The batch size, {sampler.batch_size}, is global, and cannot be divided over {ranks} rank(s) × "
                f"{parts} accumulated batch(es). Make it a multiple of {ranks * parts}."
            )
        layout = self.outline(method, device, ranks)
        sampler.attach(layout)
        self._pace(sampler)
        scratch = self.replay_dir or Path(tempfile.gettempdir())
        return replace(layout, storage=placement.place(sampler.nbytes, self.storage, device, scratch, ranks_here))

    def outline(self, method: Method, device: torch.device, ranks: int) -> Layout:
        """With its storage on the meta device, where a sampler only counts its bytes."""
        source = self.source
        return Layout(
            source.example(method.policy(explore=True)),
            source.streams,
            self.capacity,
            Storage(torch.device("meta")),
            self.pacing.round_steps,
            source.rounds_ahead,
            tuple(self.spec["observation"]),
            self.spec["frame_stack"],
            ranks,
            seed=self.seed,
            dataset=self.datasets[0],
            learner_device=device,
            compute_reward=None if self.env is None else GoalReward(self.env),
        )

    def _pace(self, sampler: Sampler) -> None:
        if self.epochs:
            self.set_budget(math.ceil(self.epochs * sampler.updates_per_epoch()), self._schedule_steps)
        if self.replay_ratio:
            ratio = Fraction(self.replay_ratio).limit_denominator(10**6) / (sampler.batch_size * sampler.trained_steps)
            self.pacing = replace(self.pacing, updates_per_step=ratio)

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
        layout = replace(layout, rank=trainer.global_rank)
        self.rounds = Rounds(method, self.source, layout, self.pacing, self.seed, trainer)
        self.archive = Archive(rank_folder(self.replay_dir, trainer.global_rank)) if self.replay_dir else None
        watchers.refuse_useless_callbacks(trainer)
        if method.cycle > 1 or method.defines("update_stages") or not method.automatic_optimization:
            lightning_compat.allow_unused_parameters(trainer)
        self.loop = Loop(self.rounds, self.fast, self.compile, start=self._start)
        # First, so that targets and priorities are written before any other callback sees the update.
        callbacks = watchers.callbacks_of(trainer)
        callbacks[:] = [self.loop, *(each for each in callbacks if not isinstance(each, Loop))]

    def _start(self, shortcuts: Shortcuts) -> None:
        saved, self._saved = self._saved, None
        self.rounds.start(saved, self.archive if self.restores_replay else None, shortcuts)

    def train_dataloader(self) -> Loop:
        return self.loop

    def state_dict(self) -> dict[str, Any]:
        if not self.archives_every_checkpoint or self.archive is None:
            state = self.prepared_state or self.rounds.save(None)
        else:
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
