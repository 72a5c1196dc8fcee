"""Scoring a policy on separately seeded environments."""

import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
from lightning import LightningModule, Trainer

from research import generators
from research.envs import EnvConfig
from research.errors import RunError
from research.policy import Policy
from research.sources import Collector, Placement, Request
from research.sources.base import hash_seed
from research.training.rounds import EVALUATION_SEEDS, RoundCallback, Rounds
from research.training.weights import PolicyCopy

MAX_ENVS = 16
MAX_EPISODE_STEPS = 200_000
ROWS_AT_ONCE = 16


def evaluate(policy: Policy, env: EnvConfig, episodes: int, seed: int) -> list[dict[str, Any]]:
    """Play `episodes` whole episodes. Each environment owes a fixed share, or short episodes would be favoured."""
    with generators.forked(hash_seed(seed, EVALUATION_SEEDS)):
        collector = Collector(env, min(episodes, MAX_ENVS), evaluation=True)
        streams = collector.streams
        owed = [len(range(stream, episodes, streams)) for stream in range(streams)]
        played: list[list[dict[str, Any]]] = [[] for _ in range(streams)]
        device = next((parameter.device for parameter in policy.parameters()), torch.device("cpu"))
        try:
            collector.start(policy, Placement((seed, EVALUATION_SEEDS), streams, device=device))
            while any(len(each) < count for each, count in zip(played, owed, strict=True)):
                for chunk in collector.collect(Request(ROWS_AT_ONCE)):
                    for episode in chunk.episodes:
                        played[episode["stream"]].append(episode)
                if collector.tally.lengths.max() > MAX_EPISODE_STEPS:
                    raise RunError(
                        f"An evaluation episode of {env.id} passed the limit of {MAX_EPISODE_STEPS:,} steps. "
                        "Give the environment a time limit, as with --data.env.kwargs.max_episode_steps."
                    )
        finally:
            collector.close()
    return [played[index % streams][index // streams] for index in range(episodes)]


def means(episodes: list[dict[str, Any]]) -> dict[str, float]:
    """The mean of each number that the episodes recorded."""
    names = dict.fromkeys(name for episode in episodes for name in episode if name not in ("env_steps", "stream"))
    return {name: fmean(episode[name] for episode in episodes if name in episode) for name in names}


class Evaluation(RoundCallback):
    """Evaluates every `every` steps, if that is set, and at the end. It draws no random number from the run.

    Args:
        on_result: Called on every rank with the means.
    """

    def __init__(
        self, env: EnvConfig, episodes: int, every: int | None, on_result: Callable[[dict[str, float]], None]
    ) -> None:
        self.env, self.episodes, self.every, self.on_result = env, episodes, every, on_result
        self.evaluated_at = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.policy = PolicyCopy(pl_module.policy(explore=False))  # type: ignore[operator]

    def on_round_end(self, trainer: Trainer, rounds: Rounds) -> None:
        due = self.every and rounds.used // self.every > self.evaluated_at // self.every
        if due or rounds.finished or trainer.should_stop:
            self._evaluate(trainer, rounds)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        rounds = trainer.datamodule.rounds  # type: ignore[attr-defined]
        if rounds.counters.round_open:  # the Trainer stopped within a round, as `max_steps` makes it
            self._evaluate(trainer, rounds)

    def _evaluate(self, trainer: Trainer, rounds: Rounds) -> None:
        started, self.evaluated_at = time.monotonic(), rounds.used
        policy = self.policy.copy.to(rounds.method.device)
        policy.load_state_dict(self.policy.weights())
        result = means(evaluate(policy, self.env, self.episodes, rounds.seed)) if trainer.is_global_zero else {}
        result = trainer.strategy.broadcast(result)
        for logger in trainer.loggers:
            logger.log_metrics({f"evaluation/{name}": value for name, value in result.items()})
        self.on_result(result)
        rounds.discount_time(time.monotonic() - started)

    def state_dict(self) -> dict[str, Any]:
        return {"evaluated_at": self.evaluated_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.evaluated_at = state_dict["evaluated_at"]
