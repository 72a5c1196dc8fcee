"""The figure: each speed that was measured beside another side's."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from speed_table import Row

BARE_LOOP = "× a bare loop"


def _draw_panel(axes: Any, rows: list[Row], title: str, label: str, colours: dict[str, str]) -> None:
    for place, each in enumerate(rows):
        measured, low, high = (float(each[name]) for name in ("measured", "low", "high"))
        spread = [[measured - low], [high - measured]]
        axes.barh(place, measured, 0.6, xerr=spread, color=colours[_origin(each)], capsize=2, label=_origin(each))
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [label.format(**each) for each in rows])
    axes.set_title(title)
    axes.invert_yaxis()


def _origin(row: Row) -> str:
    commit, dash, mark = row["commit"].partition("-")
    return f"{commit[:7]}{dash}{mark} {row['processor']}".strip()


def draw(rows: list[Row], path: Path) -> None:
    raced = [each for each in rows if each["target"].startswith("at least") and each["unit"].startswith("×")]
    raced = [each for each in raced if each.get("measured")]
    panels = [
        ([each for each in raced if each["unit"] != BARE_LOOP], "Beside the peers", "{work} {unit}"),
        ([each for each in raced if each["unit"] == BARE_LOOP], "Beside a bare loop", "{work}"),
    ]
    if not (panels := [panel for panel in panels if panel[0]]):
        return
    colours = {origin: f"C{number}" for number, origin in enumerate(dict.fromkeys(map(_origin, raced)))}
    figure, bars = Figure(figsize=(4.5 + 4.5 * len(panels), 7.5), layout="constrained"), {}
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _draw_panel(axes, *panel, colours)
        bars |= {label: bar for bar, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(bars.values(), bars, loc="outside upper center", ncols=2, frameon=False)
    figure.supxlabel("Our speed over the other side's: the median and range of the turns.")
    figure.savefig(path, dpi=110)
