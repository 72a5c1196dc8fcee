"""The settings that rebuild an environment."""

from dataclasses import dataclass, field

from research.config.imports import Recipe
from research.core.errors import check_range
from research.envs.checks import warn_once

COUNTED_BY_THE_RUN = ("env_steps", "return", "length", "stream")


@dataclass
class EnvConfig:
    """An environment, as plain data.

    Args:
        id: A Gymnasium id, `module:Id`, or the import path of a class or function that gives an environment.
        kwargs: Arguments for the environment, or changes to the protocol's options.
        wrappers: Applied in order, innermost first. Each is an import path, or `class_path` and `init_args`.
        protocol: A named protocol, such as `atari_r2d2`.
        frame_stack: How many observations the agent sees at once. By default the protocol's number, or 1.
        info_keys: Numbers to record from `info` on each episode's last step.
    """

    id: str
    kwargs: dict = field(default_factory=dict)
    wrappers: list[Recipe] = field(default_factory=list)
    protocol: str | None = None
    frame_stack: int | None = None
    info_keys: list[str] = field(default_factory=lambda: ["is_success"])

    def __post_init__(self) -> None:
        check_range(1, 1024, frame_stack=self.frame_stack)
        for key in self.info_keys:
            if key in COUNTED_BY_THE_RUN:
                warn_once(f"info[{key!r}] is not recorded, because a run counts its own {key}. Give it another name.")
        self.info_keys = [key for key in self.info_keys if key not in COUNTED_BY_THE_RUN]
