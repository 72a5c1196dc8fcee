"""MyMethod: n-step double Q-learning, as a starting point. docs/extending.md describes each part.

Train it with `research fit my_method.yaml`. After each change, run `research check my_method.yaml`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from research import Batch, Columns, Method, Policy, Spec
from research.nets import Encoder, copy_weights, frozen_copy
from research.ops.actions import epsilon_greedy, greedy, pick
from research.ops.returns import n_step_returns
from research.replay import Replay, Window


class Actor(Policy):
    """Chooses an action for each environment, from its latest row."""

    def __init__(self, network: nn.Module, explore: bool) -> None:
        super().__init__()
        self.network, self.explore = network, explore

    def forward(self, row: Columns, state: Columns) -> tuple[Columns, Columns]:
        # `progress` runs from 0 to 1 over the budget, so ε falls during the first fifth.
        epsilon = (1 - 5 * row["progress"]).clamp(min=0.05) if self.explore else 0.0
        return {"action": epsilon_greedy(self.network(row), row.get("action_mask"), epsilon)}, state


class MyMethod(Method):
    """Each argument is a setting: `--model.gamma 0.9` changes it, and `--vary model.n_step=1,16` ablates it."""

    action_kinds = ("discrete",)

    def __init__(
        self,
        spec: Spec,
        hidden: Sequence[int] = (64, 64),
        gamma: float = 0.99,
        n_step: int = 16,
        batch_size: int = 128,
        learning_rate: float = 5e-4,
        target_period_updates: int = 50,
    ) -> None:
        super().__init__(spec)  # keeps the arguments in `self.settings`
        encoder = Encoder(spec, hidden=hidden)  # fits any observation, images included
        self.online = nn.Sequential(encoder, nn.Linear(encoder.features, spec["action"]["classes"][0]))
        self.target = frozen_copy(self.online)

    def policy(self, explore: bool) -> Policy:
        return Actor(self.online, explore)

    def sampler(self) -> Replay:
        return Replay(Window(length=self.settings.n_step + 1), self.settings.batch_size)  # n steps span n + 1 rows

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        # Columns are [T, B]. A row holds an action and what it produced, so row 1 has the action taken at row 0.
        q = pick(self.online(batch.at(0)), batch["action"][1])
        with torch.no_grad():
            valid = batch["mask"][1:]  # false after the episode's end
            last = batch.at(valid.sum(0))  # n steps on, or the episode's final observation
            value = pick(self.target(last), greedy(self.online(last), last.get("action_mask")))
            discount = self.settings.gamma * ~batch["terminated"][1:]  # a time limit still bootstraps
            target = n_step_returns(batch["reward"][1:], discount, value.expand_as(valid), valid, len(valid))[0]
        return {"loss": nn.functional.huber_loss(q, target), "metrics": {"q": q.detach().mean()}}

    def after_update(self) -> None:
        # State changes here, never in the loss. Keep it in parameters and buffers, which checkpoints save.
        if self.global_step % self.settings.target_period_updates == 0:
            copy_weights(self.online, self.target)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.online.parameters(), self.settings.learning_rate, fused=True)
