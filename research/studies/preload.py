"""Imported by the fork server alone, so that it does once what each job would otherwise repeat."""

import gc

import torch._dynamo  # any optimiser imports it
import torch.utils.tensorboard  # noqa: F401

from research import methods
from research.studies import jobs  # noqa: F401
from research.training.config import parser_for, trainer_arguments
from research.training.folder import provenance

provenance()  # also the commit whose code is now in memory, whatever the checkout becomes
trainer_arguments({"trainer": {}})
for name in set(methods.__all__) - {"Method"}:
    parser_for(getattr(methods, name))
gc.freeze()  # or a job's collections would walk, and so copy, all of torch's objects
