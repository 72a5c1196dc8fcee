"""Runs the distributed PPO study, draws throughput against actors, and fits the cost model of docs/scaling.md."""

import sys
from pathlib import Path

from research.cli import main


def fit_round_seconds(actors, round_steps, seconds):
    """Fits, by relative error, seconds = round_steps · step · (1 + straggle · ln N) + N · message + learn."""
    import numpy as np
    from scipy.optimize import nnls

    terms = np.stack([round_steps, round_steps * np.log(actors), actors, np.ones(len(actors))], 1)
    (step, slowest, message, learn), _ = nnls(terms / seconds[:, None], np.ones(len(actors)))
    return (step, slowest / step if step else 0, message, learn), terms @ [step, slowest, message, learn]


def figures(results):
    import numpy as np
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    variants = [name for name in results.variants if name.split()[-1] in ("actor", "actors")]
    tasks = [task for task in results.tasks if variants and results.of(variants[0], task)]
    if not tasks:
        return {}
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    figure.set_label("Throughput of synchronous PPO. Marks are runs, and lines are the fitted cost of a round.")
    axes = figure.subplots()
    for task in tasks:
        runs = [run for variant in variants for run in results.of(variant, task)]
        actors, envs, round_steps = (
            np.array([run.config["data"][key] for run in runs]) for key in ("workers", "num_envs", "round_steps")
        )
        speed = np.array([run.summary["env_steps"] / run.summary["train_seconds"] for run in runs])
        (step, straggle, message, learn), fitted = fit_round_seconds(actors, round_steps, envs * round_steps / speed)
        costs = f"step {1e3 * step:.2f} ms, straggle {straggle:.2f}, "
        costs += f"message {1e3 * message:.2f} ms, learn {1e3 * learn:.0f} ms"
        (line,) = axes.loglog(actors, envs * round_steps / fitted, label=f"{task}: {costs}")
        axes.scatter(actors, speed, color=line.get_color(), s=18)
        axes.set_xticks(np.unique(actors), np.unique(actors))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.set(xlabel="actors", ylabel="agent steps a second")
    figure.legend(loc="outside lower center", frameon=False, fontsize=9)
    return {"scaling": figure}


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(Path(__file__).parent), *sys.argv[1:]]))
