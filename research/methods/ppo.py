"""PPO: Proximal Policy Optimization Algorithms (Schulman et al. 2017).

    ρ = π(a|s) / π_old(a|s),    loss = −min(ρA, clip(ρ, 1 − ε, 1 + ε) A) + c₁ · ½ (V − R)² − c₂ · entropy

Each round estimates the advantages A and the targets R once, then makes a few shuffled passes over its steps. What
OpenAI Baselines adds to the paper (Huang et al. 2022) is here as switches.
reproductions/ppo/README.md lists the deviations.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from research import ranks
from research.config.imports import Recipe
from research.core.errors import InputError, check_choice, check_positive, check_range
from research.core.policy import Policy
from research.core.rows import Columns, Spec
from research.methods.base import Method
from research.nets import ActorCritic, CategoricalHead, GaussianHead, Normaliser, ObservationNormaliser, Trunk
from research.nets.keys import with_keys
from research.ops.advantages import gae, vtrace
from research.ops.objectives import (
    adapted_kl_weight,
    adapted_learning_rate,
    clipped_objective,
    estimated_kl,
    penalised_objective,
    value_error,
)
from research.replay import Batch, Fresh

ROWS_AT_ONCE = 4096  # when a rollout is valued, to bound the memory that images take


class PPOPolicy(Policy):
    """Samples actions, or takes the likeliest.

    Args:
        records: Also keep what the learner needs: each action's log-probability, and a recurrent critic's state.
        return_discount: Keep each stream's discounted return so far as state, for scaling rewards.
    """

    def __init__(
        self, network: ActorCritic, one_part: bool, sample: bool, records: bool, return_discount: float | None = None
    ) -> None:
        super().__init__()
        self.network, self.one_part, self.sample = network, one_part, sample
        self.records, self.return_discount = records, return_discount

    def initial_state(self, streams: int) -> Columns:
        state = self.network.initial_state(streams, with_critic=self.records)
        if self.return_discount is not None:
            state["return"] = torch.zeros(streams, device=self.network.value_head.weight.device)
        return state

    def forward(self, row: Columns, state: Columns) -> tuple[Columns, Columns]:
        distribution, next_state = self.network.act(row, state, with_critic=self.records)
        action = distribution.sample() if self.sample else distribution.mode()  # [B, parts]
        outputs = {"action": action.squeeze(-1) if self.one_part else action}
        if self.records:
            outputs["log_prob"] = distribution.log_prob(action)
        if self.return_discount is not None:
            next_state["return"] = self.return_discount * state["return"] + row["reward"]
        return outputs, next_state


class PPO(Method):
    """Proximal policy optimisation. The rollout is `data.round_steps` steps of each environment.

    Args:
        torso: Any `nn.Module`, by `class_path`. It keeps its own initialisation, and runs in evaluation mode. By
            default, one that fits the observation.
        hidden: The layers of the default torso for vectors.
        shared_torso: One torso and core for the policy and the value. By default, only where both read the same images.
        recurrent: Put a core after the torso.
        core_size: The core's width.
        sequence_steps: Steps that the core replays from one stored state. The reference uses the whole rollout.
        orthogonal_init: Gain √2, with 0.01 for the policy's head and 1 for the value's and the LSTM; zero biases.
        state_dependent_std: Let the network set the Gaussian's spread as well as its mean.
        rescale_actions: Stretch [−1, 1] onto the bounds of continuous actions. By default, wherever there are bounds.
        normalise_observations: Standardise vectors by running statistics, then clip them to ±`observation_clip`.
        normalise_rewards: Divide by the running deviation of the discounted return, then clip to ±`reward_clip`.
        gae_lambda: λ, for GAE and for V-trace.
        bootstrap_time_limits: Without it, a time limit ends all future reward, as in the reference.
        vtrace: Correct advantages and targets for actors whose weights lag.
        vtrace_max_weight: ρ̄.
        vtrace_max_trace_weight: c̄.
        normalise_advantages: Standardise them within each minibatch, over all ranks.
        clip: ε.
        anneal_clip: ε falls linearly to 0 over the budget.
        clip_value: Clip the value's change to ±ε too.
        kl_weight: β, or its first value if it adapts.
        kl_target: The KL, over a round's last epoch, that the adaptive β aims for; or over a minibatch, the
            adaptive learning rate.
        stop_kl: End a round's updates once the mean KL over the current epoch passes this.
        value_weight: c₁.
        entropy_weight: c₂.
        epochs: Passes over each rollout.
        batch_size: Steps in one update, over all ranks.
        anneal_learning_rate: It falls linearly to 0 over the budget.
        adaptive_learning_rate: In place of annealing, change it by a factor of 1.5 after each update whose KL was not
            within a factor of 2 of `kl_target` (Rudin et al. 2021). It stays between 1e-5 and 1e-2.
        greedy_evaluation: Evaluate the likeliest action, not a sampled one.
        advantage_std: What standardises advantages: the `population`'s deviation as in OpenAI Baselines, or the
            `sample`'s, with n − 1, as in CleanRL and Stable-Baselines3.
        core: Any `research.nets.Core`, by `class_path`, such as `research.nets.GRU`. Like a torso, it keeps its own
            initialisation, and runs in evaluation mode. By default, an LSTM.
        actor_keys: The keys of a Dict observation that the policy reads. By default, all.
        critic_keys: Those that the value reads. By default, all.
    """

    kl_weight: Tensor
    epoch_kl: Tensor
    update_kl: Tensor

    def __init__(
        self,
        spec: Spec,
        torso: Recipe | None = None,
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        shared_torso: bool | None = None,
        recurrent: bool = False,
        core_size: int = 128,
        sequence_steps: int = 16,
        orthogonal_init: bool = True,
        initial_log_std: float = 0.0,
        state_dependent_std: bool = False,
        rescale_actions: bool | None = None,
        normalise_observations: bool = False,
        observation_clip: float | None = 10.0,
        normalise_rewards: bool = False,
        reward_clip: float | None = 10.0,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        bootstrap_time_limits: bool = True,
        vtrace: bool = False,
        vtrace_max_weight: float = 1.0,
        vtrace_max_trace_weight: float = 1.0,
        normalise_advantages: bool = True,
        objective: Literal["clipped", "fixed_kl", "adaptive_kl", "unclipped"] = "clipped",
        clip: float = 0.2,
        anneal_clip: bool = False,
        clip_value: bool = True,
        kl_weight: float = 1.0,
        kl_target: float = 0.01,
        stop_kl: float | None = None,
        value_weight: float = 0.5,
        entropy_weight: float = 0.01,
        epochs: int = 4,
        batch_size: int = 128,
        learning_rate: float = 2.5e-4,
        anneal_learning_rate: bool = True,
        adaptive_learning_rate: bool = False,
        optimizer_epsilon: float = 1e-5,
        max_grad_norm: float | None = 0.5,
        greedy_evaluation: bool = True,
        advantage_std: Literal["population", "sample"] = "population",
        core: Recipe | None = None,
        actor_keys: Sequence[str] | None = None,
        critic_keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(spec)
        check_range(0, 1, gamma=gamma, gae_lambda=gae_lambda)
        check_range(0, kl_weight=kl_weight, value_weight=value_weight, entropy_weight=entropy_weight)
        check_range(-20, 20, initial_log_std=initial_log_std)
        check_positive(core_size=core_size, sequence_steps=sequence_steps, epochs=epochs, batch_size=batch_size)
        check_positive(observation_clip=observation_clip, reward_clip=reward_clip)
        check_positive(vtrace_max_weight=vtrace_max_weight, vtrace_max_trace_weight=vtrace_max_trace_weight)
        check_positive(clip=clip, kl_target=kl_target, stop_kl=stop_kl, learning_rate=learning_rate)
        check_positive(optimizer_epsilon=optimizer_epsilon, max_grad_norm=max_grad_norm)
        check_choice("objective", objective, ("clipped", "fixed_kl", "adaptive_kl", "unclipped"))
        check_choice("advantage_std", advantage_std, ("population", "sample"))
        if recurrent and batch_size % sequence_steps:
            raise InputError(f"batch_size ({batch_size}) must be a multiple of sequence_steps ({sequence_steps}).")
        if core is not None and not recurrent:
            raise InputError("model.core needs model.recurrent to be true.")
        self._core, self._keys = core, (actor_keys, critic_keys)
        self.max_grad_norm = max_grad_norm
        self.one_part = spec["action"]["kind"] == "discrete"
        self.penalises_kl = objective in ("fixed_kl", "adaptive_kl")
        self.tracks_kl = objective == "adaptive_kl" or stop_kl is not None or adaptive_learning_rate
        self.needs_kl = self.penalises_kl or self.tracks_kl
        self.network = self.build_network()
        self.reward_normaliser = Normaliser(clip=reward_clip, centre=False) if normalise_rewards else None
        # A fixed β is a setting, which --init-from must not overwrite.
        self.register_buffer("kl_weight", torch.tensor(float(kl_weight)), persistent=objective == "adaptive_kl")
        self.register_buffer("epoch_kl", torch.zeros(3), persistent=self.tracks_kl)  # the epoch, Σ KL and its steps
        self.register_buffer("update_kl", torch.zeros(2), persistent=False)  # Σ KL and its steps

    def build_network(self) -> ActorCritic:
        settings, spec, action = self.settings, self.spec, self.spec["action"]
        normaliser = ObservationNormaliser(spec, settings.observation_clip) if settings.normalise_observations else None
        spec = normaliser.output_spec if normaliser else spec
        core_size = settings.core_size if settings.recurrent else 0
        layers = (settings.torso, settings.hidden, settings.activation, core_size, self._core)
        actor_spec, critic_spec = (with_keys(spec, keys) for keys in self._keys)
        actor = Trunk("actor", actor_spec, *layers)
        shared = settings.shared_torso
        if shared is None:
            shared = bool(actor.encoder.images) and actor_spec == critic_spec
        if shared and actor_spec != critic_spec:
            raise InputError("The actor and the critic read different keys, so model.shared_torso must be false.")
        head: CategoricalHead | GaussianHead
        if action["kind"] == "continuous":
            spread = (settings.initial_log_std, settings.state_dependent_std)
            head = GaussianHead(actor.features, action["low"], action["high"], settings.rescale_actions, *spread)
        else:
            head = CategoricalHead(actor.features, action["classes"])
        network = ActorCritic(normaliser, actor, None if shared else Trunk("critic", critic_spec, *layers), head)
        if settings.orthogonal_init:
            network.initialise_orthogonally()
        return network

    def policy(self, explore: bool) -> Policy:
        settings = self.settings
        if explore:
            discount = settings.gamma if settings.normalise_rewards else None
            return PPOPolicy(self.network, self.one_part, sample=True, records=True, return_discount=discount)
        return PPOPolicy(self.network, self.one_part, sample=not settings.greedy_evaluation, records=False)

    def sampler(self) -> Fresh:
        settings = self.settings
        steps = settings.sequence_steps if settings.recurrent else 1
        return Fresh(self.prepare, settings.epochs, settings.batch_size // steps, self.prepared_shapes(), steps)

    def prepared_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape, for one step, of each column that `prepare` returns."""
        shapes: dict[str, tuple[int, ...]] = {"advantage": (), "target": (), "old_value": ()}
        return shapes | {"old_policy": self.network.action_head.packed_shape} if self.needs_kl else shapes

    def prepare(self, rollout: Batch) -> Columns:
        """Advantages and value targets [T, B] for the steps between rows [T + 1, B]."""
        settings, rollout = self.settings, rollout.to(self.device)
        self.anneal_learning_rate()
        steps, valid = rollout.at(slice(1, None)), rollout["mask"][1:]
        if self.network.normaliser is not None:
            self.network.normaliser.observe(rollout.at(slice(-1)), valid)
        reward = steps["reward"]
        if self.reward_normaliser is not None:
            self.reward_normaliser.observe(settings.gamma * steps["state.return"] + reward, valid)
            self.reward_normaliser.commit()
            reward = self.reward_normaliser(reward)
        ended = steps["terminated"] if settings.bootstrap_time_limits else steps["terminated"] | steps["truncated"]
        value, log_prob, policy = self.evaluate_rollout(rollout)
        trace = (reward, settings.gamma * ~ended, value, valid, settings.gae_lambda)
        if settings.vtrace:
            ratio = (log_prob - steps["log_prob"]).exp()
            advantage, target = vtrace(*trace, ratio, settings.vtrace_max_weight, settings.vtrace_max_trace_weight)
        else:
            advantage, target = gae(*trace)
        prepared = {"advantage": advantage, "target": target, "old_value": value[:-1]}
        return prepared | {"old_policy": policy} if self.needs_kl else prepared

    def evaluate_rollout(self, rollout: Batch) -> list[Tensor]:
        """By the learner's weights: each row's value [T + 1, B], and each step's log-probability and policy [T, B]."""
        results = []
        for part in rollout.split(min(rollout.size, -(-rollout["mask"].numel() // ROWS_AT_ONCE))):
            distribution, value = self.network(part.columns)
            log_prob = distribution.log_prob(self.action_parts(part).roll(-1, 0))  # an action lies in the next row
            results.append((value, log_prob[:-1], distribution.packed()[:-1]))
        return [torch.cat(each, 1) for each in zip(*results, strict=True)]

    def action_parts(self, batch: Batch) -> Tensor:
        return batch["action"].unsqueeze(-1) if self.one_part else batch["action"]

    def before_update(self, batch: Batch) -> None:
        """Whatever needs the whole minibatch, so that the loss is the same however that is split."""
        mask = batch["mask"]
        advantage = batch["advantage"].double() * mask
        sums = ranks.total(torch.stack([mask, advantage, advantage.square()]).sum((1, 2)))
        count = sums[0].clamp(min=1)
        batch["share"] = mask * (mask.numel() * ranks.count() / count).float()  # its mean over all ranks is 1
        if self.settings.normalise_advantages:
            _, mean, mean_square = sums / count
            std = (mean_square - mean.square()).clamp(min=0).sqrt()
            if self.settings.advantage_std == "sample":
                std = std * (count / (count - 1).clamp(min=1)).sqrt()
            batch["advantage"] = ((advantage - mean) / (std + 1e-8)).float()

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        settings, advantage, outputs = self.settings, batch["advantage"], {}
        distribution, value = self.network(batch.columns)  # [T, B]
        # Padding's ratio could overflow, and infinity times its share of 0 is NaN.
        log_ratio = (distribution.log_prob(self.action_parts(batch)) - batch["log_prob"]) * batch["mask"]
        ratio = log_ratio.exp()
        clip = settings.clip * (1 - self.progress) if settings.anneal_clip else settings.clip
        if self.needs_kl:
            kl = distribution.kl_from(batch["old_policy"])
        if self.tracks_kl:
            outputs["kl_sums"] = torch.stack([(kl.detach() * batch["mask"]).sum(), batch["mask"].sum()])
            outputs["epoch"] = batch.shared["epoch"].to(self.device)
        if self.penalises_kl:
            objective = penalised_objective(ratio, advantage, kl, self.kl_weight)
        elif settings.objective == "clipped":
            objective = clipped_objective(ratio, advantage, clip)
        else:
            objective = ratio * advantage
        error = value_error(value, batch["target"], batch["old_value"], clip if settings.clip_value else None)
        gain = objective.sub(error, alpha=settings.value_weight / 2)
        if settings.entropy_weight:
            gain = gain.add(distribution.entropy(), alpha=settings.entropy_weight)
        auxiliary = self.auxiliary_losses(batch)
        for name, loss in auxiliary.items():
            if loss.shape != gain.shape:
                raise InputError(f"The auxiliary loss {name} is {list(loss.shape)}, not [T, B] = {list(gain.shape)}.")
            gain = gain - loss
        metrics = {}
        if self.is_logged_update:
            by_step = {"objective": objective, "value_loss": error / 2, "entropy": distribution.entropy()}
            by_step |= {"kl": estimated_kl(log_ratio), "clip_fraction": (ratio - 1).abs() > clip, "value": value}
            by_step |= {f"{name}_loss": loss for name, loss in auxiliary.items()}
            metrics = {name: (batch["share"] * values.detach()).mean() for name, values in by_step.items()}
            if self.penalises_kl:
                metrics["kl_weight"] = self.kl_weight.clone()
        return outputs | {"loss": -(batch["share"] * gain).mean(), "metrics": metrics}

    def auxiliary_losses(self, batch: Batch) -> Columns:
        """More terms of the loss, by name, each [T, B]. Like PPO's own, they are averaged over the real steps."""
        return {}

    def track(self, outputs: Sequence[Mapping[str, Any]]) -> None:
        """Note this update's KL over all ranks, and add it to its epoch's."""
        if self.tracks_kl:
            epoch = outputs[0]["epoch"]
            self.update_kl.copy_(ranks.total(torch.stack([each["kl_sums"] for each in outputs]).sum(0)))
            self.epoch_kl[1:].mul_(self.epoch_kl[0] == epoch).add_(self.update_kl)
            self.epoch_kl[0].copy_(epoch)

    def after_update(self) -> None:
        if self.settings.adaptive_learning_rate:
            self.adapt_learning_rate()
        if self.settings.stop_kl is not None:
            _, total, steps = self.epoch_kl
            if total > self.settings.stop_kl * steps:
                self.skip_rest_of_round()

    def after_round(self) -> None:
        # New statistics change the policy. Only now can they, without moving ρ from 1 on steps already taken.
        if self.network.normaliser is not None:
            self.network.normaliser.commit()
        _, total, steps = self.epoch_kl
        if self.settings.objective == "adaptive_kl" and steps > 0:
            self.kl_weight.copy_(adapted_kl_weight(self.kl_weight, total / steps, self.settings.kl_target))
        self.epoch_kl.zero_()

    def adapt_learning_rate(self) -> None:
        if self.is_logged_update:
            self.log("learning_rate", self.trainer.optimizers[0].param_groups[0]["lr"])
        total, steps = self.update_kl.tolist()
        for group in self.trainer.optimizers[0].param_groups if steps else ():
            group["lr"] = adapted_learning_rate(group["lr"], total / steps, self.settings.kl_target)

    def anneal_learning_rate(self) -> None:
        settings = self.settings
        if settings.anneal_learning_rate and not settings.adaptive_learning_rate and self.has_trainer:
            remaining = 1 - self.progress.item()
            if not remaining:
                warnings.warn("The learning rate has annealed to 0, so further steps learn nothing.", stacklevel=1)
            for group in self.trainer.optimizers[0].param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * remaining

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate, epsilon = self.settings.learning_rate, self.settings.optimizer_epsilon
        return torch.optim.Adam(self.network.parameters(), rate, eps=epsilon, fused=True)
