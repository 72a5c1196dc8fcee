"""One DreamerV3 update at batch 16 × 64, on a replay of noise. The official code's times are quoted, not measured."""

import tempfile

from costs import TimeUpdates
from measuring import REPEATS, call, row

from research.training.config import resolve
from research.training.run import fit

FROM_STATE = {"data.env.protocol": "control_state", "model.size": "1M"}
ON_CPU = {"trainer.accelerator": "cpu", "trainer.precision": "32-true", "run.threads": 2}
WORK = [  # tier, work, settings, timed updates, the official code's milliseconds, our target
    ("cpu", "DreamerV3 update, 1M, vectors, two cores", FROM_STATE | ON_CPU, 4, 1300, 900),
    ("gpu", "DreamerV3 update, 1M, vectors, GPU", FROM_STATE, 200, 16.3, 12),
    ("gpu", "DreamerV3 update, 12M, images, GPU", {}, 200, 35.3, 28),
]
SMOKE = {"model.size": "debug", "model.batch_size": 2, "model.sequence_steps": 4}


def update_milliseconds(settings, updates):
    """Sampling, both recurrences, the optimiser step and writing the latents back."""
    pace = {"data.num_envs": 1, "data.capacity": 2000, "data.updates_per_step": updates}
    with tempfile.TemporaryDirectory() as out:
        timer = {"trainer.callbacks": ["costs.TimeUpdates"], "run.save_replay": False}
        fit(resolve("dreamer/vision", settings | pace | timer), out)
    return TimeUpdates.milliseconds


def rows(tier, smoke):
    for own_tier, work, settings, updates, official, target in WORK:
        if own_tier == tier:
            arguments, repeats = ((settings | SMOKE, 1), 1) if smoke else ((settings, updates), REPEATS)
            times = [call("dreamer_speed.update_milliseconds", *arguments) for _ in range(repeats)]
            yield row(work, times, "ms", at_most=target, details=f"the official code: {official:g} ms, quoted")
        elif tier == "cpu":
            yield row(work, [], "ms", at_most=target)
