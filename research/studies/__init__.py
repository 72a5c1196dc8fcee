"""Running and judging many runs. Only the jobs import torch; the study's own process never does."""
