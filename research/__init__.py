"""Learning from trajectories on PyTorch Lightning.

The public interface is `__all__`, `PUBLIC`, and the import paths that shipped configs name. All else is internal.
"""

import importlib
from typing import Any

from research.core import moved

__version__ = "0.2.0"

moved.install()

# Imported on first use, so that `research --help` does not wait for torch.
_HOMES = {
    "Batch": "research.replay",
    "Columns": "research.core.rows",
    "EnvConfig": "research.envs",
    "InputError": "research.core.errors",
    "Method": "research.methods",
    "Policy": "research.core.policy",
    "ReplayDataModule": "research.engine.datamodule",
    "Spec": "research.core.rows",
    "load_policy": "research.deploy.saved",
    "load_results": "research.studies.tidy",
    "make_env": "research.deploy.saved",
}
__all__ = list(_HOMES)

PUBLIC = {
    "research.agents.graph": "Node SavedGraph majority",
    "research.agents.problems": "Problem",
    "research.agents.scores": "exact_match last_number word_f1",
    "research.cli": "main",
    "research.core.errors": "check_positive check_range",
    "research.datasets": "open_dataset",
    "research.datasets.trajectories": "from_episodes",
    "research.envs.curricula": "Uniform",
    "research.methods": "DQN R2D2 PPO DreamerV3 SAC RLPD BC IQL CQL SFT RewardModel DPO SimPO ORPO KTO RLHF "
    "GRPO LoggedPolicyGradient Retroformer OPRO AgentGraph LanguageMethod PreferenceMethod",
    "research.methods.dqn": "EpsilonGreedy",
    "research.nets": "Encoder MLP NatureCNN SmallCNN Core LSTM GRU QHead Actor Ensemble CriticList Normaliser "
    "ObservationNormaliser average_weights call_frozen copy_weights frozen_copy with_keys",
    "research.nets.language.causal": "TokenScores",
    "research.ops.actions": "epsilon_greedy greedy pick",
    "research.ops.advantages": "gae vtrace",
    "research.ops.preferences": "bradley_terry_loss preference_accuracy",
    "research.ops.tokens": "PAD",
    "research.ops.returns": "lambda_returns n_step_returns",
    "research.ranks": "count maximum mean total",
    "research.replay": "Replay Window Uniform Proportional RankBased Fresh Sequences Mix RelabellingReplay Future "
    "Sampler Selector Layout",
    "research.replay.offline": "Offline",
    "research.replay.text.passes": "Passes",
    "research.sources": "Source Chunk Placement Request blank_row",
    "research.studies.plots": "paper_style plot_curves plot_effects plot_interaction plot_scores",
}
"""The other public names, by module."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'research' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
