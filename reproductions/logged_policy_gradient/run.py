"""Runs the comparison of estimators."""

import sys
from pathlib import Path

from research.cli import main


def prepare(options, folder):
    (folder / "logs").mkdir(exist_ok=True)


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(Path(__file__).parent), *sys.argv[1:]]))
