"""Mistakes in an environment that would otherwise give a wrong number, or an error that names nothing."""

import functools
import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from research.core.errors import InputError
from research.envs.spaces import MASK, Codec, Leaf

log = logging.getLogger(__name__)


@functools.cache
def warn_once(message: str) -> None:
    """A run makes its environment many times over."""
    log.warning(message)


def _layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outside in, and the environment itself."""
    yield env
    own = vars(env)
    for inner in [own["env"]] if "env" in own else own["envs"][:1] if isinstance(own.get("envs"), list) else []:
        if hasattr(inner, "__dict__"):
            yield from _layers(inner)


def check_wrappers(env: Any, codec: Codec) -> str | None:
    """Warn of what a run cannot honour. Return the name of any wrapper that normalises observations as it goes."""
    normaliser = None
    for layer in _layers(env):
        name = type(layer).__name__
        if "obs_rms" in vars(layer) and getattr(layer, "update_running_mean", True):
            normaliser = name
            warn_once(
                f"{name} keeps running statistics that no checkpoint's weights hold, so evaluation and a loaded policy "
                "see other inputs than training did. Use --model.normalise_observations true, where the method has it."
            )
        if "return_rms" in vars(layer):
            warn_once(f"{name} rescales the rewards as it goes, so returns and scores are not in the task's own units.")
        if hasattr(type(layer), "action_masks") and "classes" in codec.action and not codec.masked:
            warn_once(f"{name}.action_masks() is never called. Give the mask as info[{MASK!r}], from reset and step.")
    return normaliser


def check_row(codec: Codec, observation: Any, info: Any, leading: tuple[int, ...] = ()) -> None:
    """Refuse an observation that its column would garble, and a mask that would not be obeyed."""
    if "classes" in codec.action and not codec.masked and MASK in info:
        raise InputError(f"step() gives an {MASK}, but reset() does not, so it would be ignored. Give it in both.")
    for leaf in codec.leaves:
        name = leaf.name.replace("obs", "The observation", 1).replace(".", " ", 1)
        try:
            values = np.asarray(functools.reduce(lambda part, key: part[key], leaf.path, observation))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"{name} is missing or unlike its observation_space: {observation!r:.100}") from error
        if fault := _shape_fault(leaf, values, leading) or _value_fault(leaf, values, leading):
            raise InputError(f"{name} {fault}. Make the observation_space say what the environment really gives.")


def check_masks(rows: dict[str, np.ndarray]) -> None:
    """Rows [T, B]. Only an episode's last observation may allow no action, since none is taken from it."""
    if not (rows[MASK].any(-1) | rows["is_last"]).all():
        warn_once(f"An {MASK} allows no action, but its episode goes on, so the policy takes a forbidden one.")


def _shape_fault(leaf: Leaf, values: np.ndarray, leading: tuple[int, ...]) -> str | None:
    declared = (*leading, *leaf.source_shape)
    found, wanted = ([size for size in shape if size > 1] for shape in (values.shape, declared))
    is_scrambled = leaf.entry["kind"] == "image" and len(found) == len(wanted) and found != wanted
    if values.size != math.prod(declared) or is_scrambled:
        return f"has the shape {values.shape}, but its space has {declared}"
    return None


def _value_fault(leaf: Leaf, values: np.ndarray, leading: tuple[int, ...]) -> str | None:
    if values.dtype.kind not in "iuf" or (values.dtype == np.uint8 and leaf.start is None) or not values.size:
        return None
    low, high = values.min(), values.max()
    has_fractions = values.dtype.kind == "f" and bool((values != values.round()).any())
    span = f"has {values.dtype} values from {low:g} to {high:g}"
    if leaf.start is not None:
        classes = values.reshape(*leading, -1) - leaf.start
        if has_fractions or (classes < 0).any() or (classes >= leaf.entry["classes"]).any():
            return f"{span}, which are not among its space's classes"
    elif leaf.entry["dtype"] == "uint8":
        if low < 0 or high > 255 or (has_fractions and high <= 1):
            return f"{span}, which its space's uint8 cannot hold"
        if has_fractions:
            warn_once(f"{leaf.name} has fractions, which are dropped, since its space is uint8.")
    elif leaf.entry["kind"] == "image" and leaf.entry["scale"] != 1 and has_fractions and high <= 1:
        warn_once(f"{leaf.name} seems to lie between 0 and 1, but is divided by 255, since its space says 0 to 255.")
    return None


def numbers(name: str, values: Any, shape: tuple[int, ...] = ()) -> np.ndarray:
    """A reward or a flag that has axes of size 1 too many, without them."""
    try:
        return np.asarray(values, dtype=float).reshape(shape)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be one number for each environment, not {values!r:.100}.") from error
