"""Checks of the machine itself. Each returns what it saw, or raises."""

import contextlib
import datetime
import importlib.metadata
import os
import shutil
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import torch
from torch import distributed

from research import ranks
from research.checks.subject import Failed, Missing, Skipped
from research.deploy.video import draw_without_display
from research.engine.inductor import missing_compiler
from research.engine.shortcuts import TORCH_WITH_GRAPHS, torch_has_graphs
from research.engine.strategies import ON_A_MAC
from research.runs import launch
from research.runs.folder import provenance
from research.sources import processes

OPTIONAL_PACKAGES = ("triton", "transformers", "peft", "bitsandbytes")
PRODUCT_TOLERANCE = 0.01  # of its norm; TF32 stays well within it
MEETING_TIME = datetime.timedelta(seconds=120)


def versions() -> str:
    origin = provenance()
    found = dict(origin["versions"])
    for name in OPTIONAL_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    found |= {"CUDA": torch.version.cuda, "cuDNN": torch.backends.cudnn.version(), "commit": origin["commit"]}
    listed = ", ".join(f"{name} {version}" for name, version in found.items() if version)
    if not torch_has_graphs():
        raise Missing(f"{listed}. Graphs need torch {TORCH_WITH_GRAPHS}, so runs go on without them.")
    return listed


def compiler() -> str:
    on_gpu = torch.cuda.is_available()
    if missing := missing_compiler(on_gpu):
        raise Missing(f"Runs go on uncompiled, since {missing}.")
    return f"Torch finds a C++ compiler{' and Triton' * on_gpu}."


def rendering() -> str:
    """In a process of its own, since a graphics driver may abort the one that calls it."""
    with ProcessPoolExecutor(1, processes.context()) as pool:
        try:
            return pool.submit(_draw_a_robot).result()
        except Exception as error:  # each graphics library fails in a way of its own
            raise Missing(
                f"MuJoCo cannot draw, so it gives no videos and no pixels ({type(error).__name__}: {error}). "
                "Without a display it needs EGL: on Debian, libegl1 and libgl1-mesa-dri."
            ) from error


def _draw_a_robot() -> str:
    draw_without_display()
    with gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array", width=64, height=64) as env:
        env.reset(seed=0)
        if not torch.tensor(env.render().copy()).any():  # type: ignore[union-attr]
            raise RuntimeError("the picture is all black")
    return f"MuJoCo drew a frame with {os.environ.get('MUJOCO_GL', 'glfw')}."


def cpu() -> str:
    return "{cpu}, {cores} cores, {memory_gb} GB, {system}".format(**provenance()["hardware"])


def why_no_gpu() -> str:
    if torch.backends.mps.is_available():
        raise Skipped(ON_A_MAC)
    if shutil.which("nvidia-smi"):
        cause = "cannot reach a GPU through it" if torch.version.cuda else "is built without CUDA"
        raise Missing(f"NVIDIA's driver is installed, but this torch {cause}. Training uses the CPU.")
    raise Skipped("There is no CUDA device, so training uses the CPU.")


def gpu(index: int) -> str:
    device, matrix = torch.device("cuda", index), torch.randn(64, 64)
    expected, there = matrix @ matrix, matrix.to(device)
    if not ((there @ there).cpu() - expected).norm() <= PRODUCT_TOLERANCE * expected.norm():
        raise Failed("A product of two matrices differs from the CPU's.")
    free, total = torch.cuda.mem_get_info(device)
    capability = "{}.{}".format(*torch.cuda.get_device_capability(device))
    memory = f"{free / 1e9:.0f} of {total / 1e9:.0f} GB free"
    return f"{torch.cuda.get_device_name(device)}, compute capability {capability}, {memory}"


def collectives() -> str:
    """Over all GPUs if there are several, and otherwise over two ranks on the CPU."""
    gpus = torch.cuda.device_count()
    backend, count = ("nccl", gpus) if gpus > 1 else ("gloo", 2)
    with launch.local_ranks(count, _sum_and_gather, backend, count):
        _sum_and_gather(backend, count)
    return f"{count} ranks summed and gathered over {backend}."


def _sum_and_gather(backend: str, count: int) -> None:
    rank = int(os.environ["LOCAL_RANK"])
    device = torch.device("cuda", rank) if backend == "nccl" else torch.device("cpu")
    if backend == "nccl":
        torch.cuda.set_device(device)
    distributed.init_process_group(backend, rank=rank, world_size=count, timeout=MEETING_TIME)
    total, everyone = ranks.total(torch.tensor(rank + 1, device=device)).item(), ranks.gather(rank)
    if total != count * (count + 1) // 2 or everyone != list(range(count)):
        raise Failed(f"Over {backend}, the numbers 1 to {count} summed to {total}, and the ranks were {everyone}.")
