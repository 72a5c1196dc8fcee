"""Does a time limit bootstrap, and a termination not? Trials that differ only in how episodes end will tell."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from research.checks.subject import Failed, Skipped, Subject

ROUNDING = 1e-4  # a smaller relative change in the gradients is no change
KEPT_VALUES = 1_000  # of each tensor's gradient


class _Gradients(Callback):
    def __init__(self) -> None:
        self.values: list[Tensor] = []

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        gradients = [each.grad.flatten() for each in pl_module.parameters() if each.grad is not None]
        self.values += [each[:: len(each) // KEPT_VALUES + 1].clone() for each in gradients]


def _gradients(subject: Subject, **ending: bool) -> Tensor:
    subject.train({**subject.probe("endings", **ending), "data.fast": False}, callbacks=[recorded := _Gradients()])
    return torch.cat(recorded.values)


def _differ(first: Tensor, second: Tensor) -> bool:
    return first.shape != second.shape or bool((first - second).norm() > ROUNDING * first.norm())


def bootstraps_at_time_limits(subject: Subject) -> str:
    if subject.imitates:
        raise Skipped("It learns from actions alone, so it has nothing to bootstrap.")
    truncated = _gradients(subject)
    subject.require_repeatable()
    tells_ends_apart = _differ(truncated, _gradients(subject, terminated=True))
    reads_final_observation = _differ(truncated, _gradients(subject, swapped=True))
    if tells_ends_apart and reads_final_observation:
        return "Its updates tell a time limit from a termination, and depend on the final observation."
    if tells_ends_apart:
        raise Failed(
            "At a time limit, its updates ignore the episode's final observation. "
            "Bootstrap from the row that is `truncated`, not from the one before it or the reset after it."
        )
    if reads_final_observation:
        raise Failed(
            "It bootstraps past the end of a terminated episode, just as at a time limit. "
            'The discount must be 0 where batch["terminated"] is true.'
        )
    raise Failed(
        "It treats a time limit as a termination: its updates are the same for both, and ignore the final observation. "
        'Only batch["terminated"] may stop the bootstrap.'
    )
