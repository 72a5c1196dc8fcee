"""Retroformer (Yao et al. 2024, arXiv:2308.02151): learn to write the reflections that help a frozen actor's retry.

    r(x, y) = G_{i+1} − G_i,    for a reflection y on the failed attempt x, and the returns G before and after it

One run rates two reflections for each failure in a buffer, and then goes through RLHF's three stages: fine-tuning on
those that helped, a reward model on the pairs, and PPO against it. At test time the reward model picks the best of n.
reproductions/retroformer/README.md lists the deviations.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from research.agents.backends import open_frozen
from research.agents.frozen import Decoding
from research.agents.reflecting import Reflecting
from research.agents.tasks import Episode, filled
from research.errors import InputError, check_positive, check_range
from research.imports import Recipe
from research.methods.reward_model import RewardModel
from research.methods.rlhf import RLHF
from research.nets.causal import Tuning
from research.nets.writer import Answer
from research.ops.tokens import PAD, pad
from research.replay import Batch
from research.replay.staged import Staged
from research.rows import Columns, Spec

REFLECTION_PROMPT = (
    "You tried a task and failed, with a score of {reward}.\n\n{trajectory}\n\n"
    "Say in a few sentences why it went wrong, and give a plan that avoids the same failure."
)
ACTOR_PROMPT = "{prompt}\n\nYou have failed at this before. Your reflections on it were:\n{reflections}"
NOT_USED = ("reward_model", "ranker", "judge", "optimizer", "warmup_updates", "anneal_learning_rate")


def improvement(before: float, after: float) -> float:
    return after - before


class Retroformer(RLHF):
    """`pretrained` is the reflector. `steps` counts the updates of all three stages, and `round_prompts` failures.

    Args:
        actor: The frozen model that attempts the task.
        backend: Where it runs, as docs/agents.md describes. By default in this process.
        actor_temperature: Above 0, luck is credited to the reflection.
        actor_prompt: Replaces the problem's last message on a retry. It may hold `{prompt}` and `{reflections}`.
        reflection_prompt: May hold `{trajectory}`, `{reward}`, `{prompt}` and the actor's last `{reply}`.
        max_turns: Of one attempt.
        attempts: At each test problem.
        memory: How many of its latest reflections the actor reads.
        success_reward: A return under this is a failure.
        reward: Rates a reflection, from the returns `before` and `after` it.
        buffer_failures: Whose rated reflections serve the first two stages.
        reward_model_updates: With 0, PPO learns from the true ratings.
    """

    cycle = 2  # so that DDP looks for unused parameters, of which each stage has some
    debug_arguments: ClassVar[dict[str, Any]] = RLHF.debug_arguments | {"sft_updates": 1, "reward_model_updates": 1}
    fine_tuned: Tensor
    has_fine_tuned: Tensor

    def __init__(
        self,
        spec: Spec,
        actor: str | None = None,
        backend: dict | None = None,
        actor_max_new_tokens: int = 128,
        actor_temperature: float = 0.0,
        actor_prompt: str = ACTOR_PROMPT,
        reflection_prompt: str = REFLECTION_PROMPT,
        max_turns: int = 16,
        attempts: int = 4,
        memory: int = 3,
        success_reward: float = 1.0,
        reward: Recipe = f"{__name__}.improvement",
        buffer_failures: int = 256,
        sft_updates: int = 32,
        sft_learning_rate: float = 1.41e-5,
        reward_model_updates: int = 32,
        reward_model_learning_rate: float = 5e-5,
        **kwargs: Any,
    ) -> None:
        check_positive(max_turns=max_turns, attempts=attempts, memory=memory, buffer_failures=buffer_failures)
        check_range(0, sft_updates=sft_updates, reward_model_updates=reward_model_updates)
        check_range(0, sft_learning_rate=sft_learning_rate, reward_model_learning_rate=reward_model_learning_rate)
        Decoding(actor_max_new_tokens, actor_temperature)
        filled(actor_prompt, dict.fromkeys(("prompt", "reflections")), "actor_prompt")
        filled(reflection_prompt, dict.fromkeys(("prompt", "reply", "trajectory", "reward")), "reflection_prompt")
        if unused := [name for name in NOT_USED if kwargs.get(name) not in (None, 0, "adamw")]:
            raise InputError(
                f"Retroformer has its own reward model, evaluation and schedule, and takes no {unused[0]}."
            )
        if kwargs.get("best_of", 1) > 1 and not reward_model_updates:
            raise InputError("best_of needs a reward model to pick with, but reward_model_updates is 0.")
        super().__init__(spec, reward=reward, **kwargs)
        self.actor = open_frozen(actor, backend)
        self.rater = _reward_model(spec, self.model.tuning) if reward_model_updates else None
        self.register_buffer("fine_tuned", torch.zeros(sum(map(torch.numel, self._trained()))))
        self.register_buffer("has_fine_tuned", torch.tensor(False))

    def stage(self, updates: int) -> str:
        if updates < self.settings.sft_updates:
            return "sft"
        return "reward_model" if updates < self.settings.sft_updates + self.settings.reward_model_updates else "ppo"

    def policy(self, explore: bool) -> Reflecting:
        def predicts() -> bool:
            return self.rater is not None and self.stage(self.global_step) == "ppo"

        writer, limit = self.writer(explore), self.max_prompt_tokens
        return Reflecting(self.actor, writer, limit, self.scorer, self.predict, predicts, self.settings)

    def sampler(self) -> Staged:
        settings, prepared = self.settings, {"advantage": self.max_new_tokens, "target": self.max_new_tokens, "kl": 1}
        rounds = (2 * settings.round_prompts, 2, settings.batch_size, settings.epochs)
        return Staged(self.encode, self.stage, settings.buffer_failures, self.prepare, prepared, *rounds)

    @torch.no_grad()
    def predict(self, prompts: list[list[int]], answers: list[Answer]) -> list[float]:
        """The reward model's rating of each reflection."""
        assert self.rater is not None
        parts = zip(self._in_parts(pad(prompts)), self._in_parts(pad([each.ids for each in answers])), strict=True)
        return torch.cat([self.rater.rewards(*part) for part in parts]).tolist()

    def before_update(self, batch: Batch) -> None:
        stage = batch.shared["stage"]
        batch["share"] = self.shares(batch["answer"] != PAD if stage != "reward_model" else batch.weight[None])

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        if batch.shared["stage"] == "sft":
            return self.averages(batch, loss=-self.model(batch["prompt"], batch["answer"]).log_prob)
        if batch.shared["stage"] == "reward_model":
            assert self.rater is not None
            return self.rater.training_step(batch, batch_idx)
        return super().training_step(batch, batch_idx)

    def after_update(self) -> None:
        super().after_update()
        if self.rater is not None:
            self.rater.after_update()

    def round_reference(self, rollout: Batch) -> Tensor:
        """π_ref is the reflector as fine-tuning left it. Only its trained weights are kept, and swapped in."""
        current = parameters_to_vector(self._trained())
        if not self.has_fine_tuned:
            self.fine_tuned.copy_(current)
            self.has_fine_tuned.fill_(True)
        self._put(self.fine_tuned)
        parts = zip(self._in_parts(rollout["prompt"]), self._in_parts(rollout["answer"]), strict=True)
        log_probs = torch.cat([self.model(*part, self.settings.temperature).log_prob for part in parts], 1)
        self._put(current)
        return log_probs

    def configure_optimizers(self) -> Any:
        """One optimiser, whose rates follow the stage. A network that a stage leaves out has no gradient in it."""
        settings, head = self.settings, self.model.head
        assert head is not None
        rates = {"sft": settings.sft_learning_rate, "reward_model": settings.reward_model_learning_rate}
        groups = [(self._trained(), settings.learning_rate)]
        groups.append((list(head.parameters()), settings.head_learning_rate or settings.learning_rate))
        if self.rater is not None:
            groups.append(([each for each in self.rater.parameters() if each.requires_grad], 0.0))
        optimizer = torch.optim.AdamW(
            [{"params": parameters} for parameters, _ in groups], 1.0, weight_decay=settings.weight_decay, fused=True
        )
        schedules: list[Any] = [lambda updates, ppo=rate: rates.get(self.stage(updates), ppo) for _, rate in groups]
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedules)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.rater is not None:
            self.rater.model.autocast_type = self.model.autocast_type

    def assess(self, validation: Any) -> dict[str, float | str]:
        return {}  # the source plays the test problems

    def encode(self, episodes: Sequence[Episode]) -> Columns:
        if not episodes:
            said = {"token_ids": [], "logprobs": [], "values": [], "ended": False}
            episodes = [{"messages": [{"role": "user", "content": ""}, said], "reward": 0.0}]
        replies, length = [episode["messages"][-1] for episode in episodes], self.max_new_tokens

        def numbers(name: str, count: int) -> Tensor:
            return torch.tensor([reply[name] + [0.0] * (count - len(reply[name])) for reply in replies]).T

        prompts = self.policy(True).tokens([episode["messages"][:-1] for episode in episodes])
        return {
            "prompt": pad(prompts, self.max_prompt_tokens),
            "answer": pad([reply["token_ids"] for reply in replies], length),
            "log_prob": numbers("logprobs", length),
            "value": numbers("values", length + 1),
            "reward": torch.tensor([[episode["reward"] for episode in episodes]]),
            "ended": torch.tensor([[reply["ended"] for reply in replies]]),
        }

    def _in_parts(self, tokens: Tensor) -> Sequence[Tensor]:
        return tokens.split(self.settings.answers_at_once, 1)

    def _trained(self) -> list[torch.nn.Parameter]:
        return [each for each in self.model.network.parameters() if each.requires_grad]

    def _put(self, weights: Tensor) -> None:
        trained = self._trained()
        for parameter, values in zip(trained, weights.split([each.numel() for each in trained]), strict=True):
            parameter.copy_(values.view_as(parameter))


def _reward_model(spec: Spec, tuning: Tuning) -> RewardModel:
    """Built out here, or Lightning would take the outer method's arguments for its own."""
    return RewardModel(spec, **asdict(tuning))
