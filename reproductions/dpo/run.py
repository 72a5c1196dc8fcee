"""Runs DPO's study, and draws its frontier."""

import sys
from pathlib import Path

from frontier import draw_frontier
from stages import prepare as prepare

from research.cli import main


def figures(results):
    return {"frontier": draw_frontier(results)}


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(Path(__file__).parent), *sys.argv[1:]]))
