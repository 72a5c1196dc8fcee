"""Logs the most memory that training took, before the last evaluation loads its judge."""

import resource
import sys

import torch

from research.training.rounds import RoundCallback


class PeakMemory(RoundCallback):
    """Logs `peak_gb`: what torch allocated on a GPU, or else the process's resident memory."""

    def on_round_end(self, trainer, rounds):
        if rounds.finished:
            device = trainer.strategy.root_device
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else resident
            for logger in trainer.loggers:
                logger.log_metrics({"peak_gb": peak / 1e9})
