"""Imported by the fork server alone, so that it does once what each job would otherwise repeat."""

import contextlib
import gc
import importlib
import os

import torch._dynamo  # any optimiser imports it
import torch.utils.tensorboard  # noqa: F401

from research import methods
from research.studies import jobs  # noqa: F401
from research.studies.processes import PRELOAD
from research.training.config import parser_for, trainer_arguments
from research.training.folder import provenance

provenance()  # also the commit whose code is now in memory, whatever the checkout becomes
trainer_arguments({"trainer": {}})
parser_for(methods.DQN)  # most of a parser's cost is paid by the first
for name in os.environ.get(PRELOAD, "").split():
    with contextlib.suppress(Exception):  # the job that needs it will say what is wrong
        importlib.import_module(name)
gc.freeze()  # or a job's collections would walk, and so copy, all of torch's objects
