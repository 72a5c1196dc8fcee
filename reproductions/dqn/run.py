"""Runs DQN's study, and draws the Blind Cliffwalk figure of Schaul et al."""

import sys
from pathlib import Path

from research.cli import main


def figures(results):
    tasks = [task for task in results.tasks if task.startswith("cliffwalk")]
    if not tasks:
        return {}
    import numpy as np
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 4), layout="constrained")
    figure.set_label("Blind Cliffwalk: the median and range over seeds of the updates needed to learn the values.")
    axes = figure.subplots()
    transitions = [2 ** (int(task.split()[1]) + 1) - 2 for task in tasks]
    for variant in ("uniform", "proportional", "rank"):
        low, median, high = np.transpose([np.percentile(results.scores(variant, task), [0, 50, 100]) for task in tasks])
        axes.loglog(transitions, median, marker="o", label=variant)
        axes.fill_between(transitions, low, high, alpha=0.2)
    axes.set(xlabel="transitions in replay", ylabel="updates until the squared error is below 0.001")
    axes.legend(frameon=False)
    return {"cliffwalk": figure}


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(Path(__file__).parent), *sys.argv[1:]]))
