"""A picture of a learned graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from research.agents.graph import Swarm
from research.ops.acyclic import ancestors


def draw_graph(swarm: Swarm, logits: Sequence[float]) -> Any:
    """The edges above one half, as a matplotlib figure. Those that cannot reach the decision are left out."""
    from matplotlib.figure import Figure

    probability = dict(zip(swarm.candidates, 1 / (1 + np.exp(-np.array(logits))), strict=True))
    used = ancestors([*swarm.fixed, *swarm.chosen(swarm.realise([each > 0 for each in logits])[0])], swarm.last)
    angles = np.pi / 2 - 2 * np.pi * np.arange(swarm.last) / swarm.last
    places = [*zip(np.cos(angles), np.sin(angles), strict=True), (0.0, 0.0)]
    size = max(5, 0.45 * swarm.last)
    figure = Figure(figsize=(size + 1, size), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-1.4, 1.4), ylim=(-1.2, 1.2))
    axes.axis("off")
    labels = []
    for place, name in enumerate(swarm.names):
        colour = "0.9" if place not in used else "gold" if place == swarm.last else "lightblue"
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "0.5"}
        labels.append(axes.text(*places[place], name, ha="center", va="center", bbox=box, parse_math=False))
    for end, starts in used.items():
        for start in starts:
            is_fixed = (start, end) in swarm.fixed
            ends = {"patchA": labels[start].get_bbox_patch(), "patchB": labels[end].get_bbox_patch()}
            arrow = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.12", "color": "C0" if is_fixed else "black"}
            width = 1.5 if is_fixed else 0.4 + 4 * (probability[start, end] - 0.5)
            axes.annotate("", places[end], places[start], arrowprops={**arrow, **ends, "linewidth": width})
    axes.set_title("Thicker edges are likelier, and blue ones fixed. Grey nodes never run.", fontsize=9)
    return figure
