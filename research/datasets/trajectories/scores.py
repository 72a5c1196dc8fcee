"""Returns on D4RL's scale, where a random policy scores 0 and an expert 100."""

import re

from research.errors import InputError, unknown

# From D4RL's own tables. They were measured on older simulators, so on today's tasks they give only a rough scale,
# and Minari's regenerated datasets carry other references: scores on the two are not comparable.
D4RL_REFERENCES = {
    "halfcheetah": (-280.178953, 12135.0),
    "hopper": (-20.272305, 3234.3),
    "walker2d": (1.629008, 4592.3),
    "ant": (-325.6, 3879.7),
    "antmaze": (0.0, 1.0),
    "kitchen": (0.0, 4.0),
    "pen": (96.262799, 3076.833),
    "door": (-56.512833, 2880.569),
    "hammer": (-274.856578, 12794.135),
    "relocate": (-6.425911, 4233.878),
}


def normalised_score(episode_return: float, references: tuple[float, float] | str | None) -> float:
    """100 (return − min) / (max − min), for a dataset's `references` or a D4RL name such as `hopper-medium-v2`."""
    if references is None:
        raise InputError("This dataset has no reference scores, so its returns cannot be normalised.")
    if isinstance(references, str):
        task = re.split("[-_]", references.lower())[0]
        if task not in D4RL_REFERENCES:
            raise unknown("D4RL task", task, D4RL_REFERENCES)
        references = D4RL_REFERENCES[task]
    low, high = references
    if not high > low:
        raise InputError(f"The reference scores must rise from min to max, but they are {low:g} and {high:g}.")
    return 100 * (episode_return - low) / (high - low)
