import argparse
import functools
import logging
import sys
import tempfile
from pathlib import Path

from research.commands.options import count, parse_with_overrides
from research.config.overrides import find_config


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    parser.add_argument("config", metavar="CONFIG", help="a shipped name, such as r2d2/memory, or a YAML file")
    parser.add_argument("--seconds", type=count, default=120, help="CPU time for learning a probe task (default 120)")
    options, overrides = parse_with_overrides(parser, arguments)
    find_config(options.config)

    import torch

    from research.checks import Subject, run_checks
    from research.runs.config import resolve
    from research.runs.fit import quieten

    quieten()
    logging.getLogger("research").setLevel(logging.WARNING)
    torch.set_num_threads(1)
    failed = False
    with tempfile.TemporaryDirectory(prefix="research-check-") as scratch:
        subject = Subject(resolve(options.config, overrides), Path(scratch), options.seconds)
        if mujoco := sys.modules.get("mujoco"):  # or each of many trials would repeat its model's warnings
            mujoco.set_mju_user_warning(functools.cache(logging.getLogger("research").warning))
        lowered = "".join(f" It lowers {key} to {value}." for key, value in subject.lowered.items())
        print(f"Checking on one CPU, with little data.{lowered}", file=sys.stderr)
        for result in run_checks(subject):
            failed |= result.status == "failed"
            print(f"{result.status:<8}{result.title}: {result.diagnosis}", flush=True)
    return int(failed)
