"""Does the loss reach every trainable parameter?"""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from research.checks.subject import Failed, Skipped, Subject, listed


class _Reach(Callback):
    """Notes which parameters ever had a gradient, and which ever had one that was not zero."""

    def __init__(self) -> None:
        self.reached: set[str] = set()
        self.moved: set[str] = set()

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        for name, parameter in pl_module.named_parameters():
            if parameter.grad is not None:
                self.reached.add(name)
                if parameter.grad.any():
                    self.moved.add(name)


def gives_each_parameter_a_gradient(subject: Subject) -> str:
    trial = subject.train({"data.fast": False}, callbacks=[reach := _Reach()])
    trainable = {name: each for name, each in trial.method.named_parameters() if each.requires_grad}
    if not trainable:
        raise Skipped("The method has no trainable parameter.")
    optimised = {id(each) for one in trial.trainer.optimizers for group in one.param_groups for each in group["params"]}
    unreached, always_zero = trainable.keys() - reach.reached, reach.reached - reach.moved
    unoptimised = {name for name in reach.reached if id(trainable.get(name)) not in optimised}
    faults = {
        "No gradient reaches {}. Look for a detach, a no_grad or an unused layer; "
        "freeze what is not meant to learn, as research.nets.frozen_copy does.": unreached,
        "The gradient of {} is always zero. Look for a term multiplied by 0, or dead units.": always_zero,
        "No optimiser holds {}. See configure_optimizers.": unoptimised,
    }
    if found := [message.format(listed(sorted(names))) for message, names in faults.items() if names]:
        raise Failed(" ".join(found))
    return f"All {len(trainable)} trainable tensors had one within {trial.updates} updates, and are optimised."
