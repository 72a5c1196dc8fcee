"""Behaviour cloning that also measures its gradient's variance, and how it does on its worst task."""

import numpy as np
import steering
import torch

from research.methods.bc import BC

VARIANCE_BATCHES = 32
VALIDATION_WINDOWS = 256  # of each group
EPISODES_PER_TASK = 200


class MeasuredBC(BC):
    """Groups episodes by their embodiment where they have one, and otherwise by task."""

    def assess(self, validation):
        dataset = self.trainer.datamodule.datasets[0]
        field = "embodiment" if "embodiment" in dataset.fields.names() else "task"
        found = self.gradient_variances(dataset, field)
        if validation is not None:
            found |= self.validation_losses(validation, field)
        if field == "task":
            policy = self.policy(explore=False)
            rates = steering.success_rates(
                lambda observations: (
                    policy({"obs": torch.from_numpy(observations).to(self.device)}, {})[0]["action"].cpu().numpy()
                ),
                EPISODES_PER_TASK,
                seed=torch.randint(2**31, ()).item(),
            )
            found |= {f"success_{task}": rate for task, rate in enumerate(rates)}
            found |= {"worst_task_success": rates.min(), "mean_success": rates.mean()}
        return found

    def gradient_variances(self, dataset, field):
        """Samplers with other shares have other objectives, so their variances alone cannot be compared.

        `variance_ratio` therefore divides by that of uniform batches, weighted to estimate the same objective at the
        same weights. It is left out while a curriculum withholds episodes, which no such weights express.
        """
        windows, size = dataset.windows(self.window), self.settings.batch_size
        seed, progress = torch.randint(2**31, ()).item() + self.global_step, float(self.progress)
        draws, first_window = windows.draws(size, seed), windows.counts.cumsum() - windows.counts
        own = []
        for _ in range(VARIANCE_BATCHES):
            (episodes, numbers), row = draws.advance(progress)
            own.append(first_window[episodes[row]] + numbers[row])
        found = {"gradient_variance": self.variance(windows, own, np.ones(len(dataset)))}
        if draws.curriculum is None or draws.stage == draws.curriculum.stages:
            groups = np.unique(dataset.field(field), return_inverse=True)[1]
            natural = np.bincount(groups, windows.counts) / len(windows)
            drawn = natural ** (dataset.sampling.size_exponent if dataset.sampling.stratify else 1)
            generator = np.random.default_rng(seed)
            uniform = [generator.choice(len(windows), size, replace=size > len(windows)) for _ in own]
            reference = self.variance(windows, uniform, (drawn / drawn.sum() / natural)[groups])
            found["variance_ratio"] = found["gradient_variance"] / reference
        return found

    def variance(self, windows, batches, episode_weights):
        """The trace of the covariance of the minibatch gradient."""
        gradients, weights = [], torch.tensor(episode_weights, dtype=torch.float32, device=self.device)
        for numbers in batches:
            batch = windows.read(numbers).to(self.device)
            with torch.enable_grad():
                loss = (self.errors(batch, batch.at(0)).mean(1) * weights[batch["episode"][0]]).mean()
            parts = torch.autograd.grad(
                loss, [each for each in self.parameters() if each.requires_grad], allow_unused=True
            )
            gradients.append(torch.cat([part.flatten() for part in parts if part is not None]))
        return torch.stack(gradients).var(0).sum().item()

    def validation_losses(self, validation, field):
        windows, generator = validation.windows(self.window), np.random.default_rng(0)
        groups = np.repeat(np.unique(validation.field(field), return_inverse=True)[1], windows.counts)
        losses = []
        for group in range(groups.max() + 1):
            batch = windows.read(generator.choice(np.flatnonzero(groups == group), VALIDATION_WINDOWS)).to(self.device)
            losses.append((self.errors(batch, batch.at(0)).sum() / batch["mask"][1:].sum()).item())
        return {"worst_validation_loss": max(losses), "mean_validation_loss": np.mean(losses)}
