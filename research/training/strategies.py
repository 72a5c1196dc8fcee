"""Building the Trainer that a config asks for."""

from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint

from research.errors import InputError
from research.methods import Method
from research.training.checkpoints import AtomicCheckpointIO


def as_list(setting: Any) -> list[Any]:
    return setting if isinstance(setting, list) else [setting] if setting and setting is not True else []


def build_trainer(arguments: dict[str, Any], method: Method) -> Trainer:
    arguments = arguments | {"plugins": [*as_list(arguments["plugins"]), AtomicCheckpointIO()]}
    arguments["enable_checkpointing"] |= any(isinstance(each, Checkpoint) for each in as_list(arguments["callbacks"]))
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The Trainer's settings cannot work: {error}") from error
