"""One DreamerV3 update at batch 16 × 64, on a replay of noise. The official code's times are quoted, not measured."""

from measuring import REPEATS, call, row

FROM_STATE = {"data.env.protocol": "control_state", "model.size": "1M"}
ON_CPU = {"trainer.accelerator": "cpu", "trainer.precision": "32-true", "run.threads": 2}
WORK = [  # tier, work, settings, timed updates, the official code's milliseconds, our target
    ("cpu", "DreamerV3 update, 1M, vectors, two cores", FROM_STATE | ON_CPU, 4, 1300, 900),
    ("gpu", "DreamerV3 update, 1M, vectors, GPU", FROM_STATE, 200, 16.3, 8),
    ("gpu", "DreamerV3 update, 12M, images, GPU", {}, 200, 35.3, 18),
]
SMOKE = {"model.size": "debug", "model.batch_size": 2, "model.sequence_steps": 4}


def rows(tier, smoke):
    for own_tier, work, settings, updates, official, target in WORK:
        if own_tier == tier:
            settings, updates, repeats = (settings | SMOKE, 1, 1) if smoke else (settings, updates, REPEATS)
            arguments = ("dreamer/vision", settings | {"data.capacity": 2000}, updates)
            times = [call("replay_speed.update_milliseconds", *arguments) for _ in range(repeats)]
            yield row(work, times, "ms", at_most=target, details=f"the official code: {official:g} ms, quoted")
        elif tier == "cpu":
            yield row(work, [], "ms", at_most=target)
