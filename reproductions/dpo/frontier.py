"""The figure of the dpo and rlhf studies: reward against KL, as in Figure 2 of the DPO paper."""

from itertools import cycle

import numpy as np


def draw_frontier(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    figure.set_label(
        "Reward against KL on unseen prompts. Small marks are single evaluations, and large ones each variant's final "
        "mean. Best-of-n stands at the upper bound of its KL."
    )
    axes, markers = figure.subplots(), cycle("osD^v<>P")
    families = {variant.split()[0]: None for variant in results.variants}
    colours = {family: f"C{number}" for number, family in enumerate(families)}
    for variant in results.variants:
        runs = [run for run in results.of(variant, results.tasks[0]) if run.status == "finished"]
        curves = [np.array([run.curve("evaluation", name)[1] for name in ("kl", "reward")]) for run in runs]
        if curves:
            style = {"marker": next(markers), "color": colours[variant.split()[0]], "linestyle": ""}
            axes.plot(*np.concatenate(curves, 1), markersize=4, alpha=0.4, **style)
            axes.plot(*np.mean([curve[:, -1] for curve in curves], 0), markersize=9, label=variant, **style)
    axes.set(xlabel="KL from the fine-tuned model (nats an answer)", ylabel="reward: the classifier's P(positive)")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
