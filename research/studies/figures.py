"""A report's figures: the plots laid out in panels, each figure as PNG and as PDF."""

import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullFormatter

from research.studies import plots
from research.studies.analysis import Analysis
from research.studies.claims import ALL_TASKS
from research.studies.curves import BANDS
from research.studies.drawing import (
    GREY,
    PAPER_STYLE,
    STYLE,
    Handles,
    add_key,
    draw_interval,
    line_styles,
    name_axes,
    name_rows,
    width_inches,
    wrapped,
)
from research.studies.intervals import Interval, profile
from research.studies.manifest import folder_name
from research.studies.tidy import StudyResults
from research.util.files import atomic_write

MAX_PANELS, MAX_VARIANTS = 64, 20
SCREEN_DPI, PRINT_DPI, MAX_PIXELS = 150, 300, 2400
MAX_LEGEND_COLUMNS = 6
# The least width of a panel in print. One whose rows have names needs room for those.
NARROWEST_INCHES, NARROWEST_WITH_ROWS_INCHES = 1.5, 2.6


@dataclass(frozen=True)
class Look:
    """With a width, figures are made at their printed size. `plots.plot_curves` explains the others."""

    width_inches: float | None = None
    smooth: float = 0
    band: str = "ci"


@contextmanager
def style(for_print: bool = False) -> Iterator[None]:
    as_text: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False}  # a name may hold dollar signs
    with matplotlib.rc_context((PAPER_STYLE if for_print else STYLE) | as_text), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def save(figure: Figure, stem: Path, for_print: bool = False) -> None:
    """Write `stem`.png and `stem`.pdf."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.get_scale() == "log"):
        # Matplotlib writes these labels as mathematics, which is off so that names stay text.
        if isinstance(axis.get_major_formatter(), LogFormatter):
            axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(NullFormatter())
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # laid out once, not again for each format
    dpi = min(PRINT_DPI if for_print else SCREEN_DPI, MAX_PIXELS / max(figure.get_size_inches()))
    for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        content = io.BytesIO()
        figure.savefig(content, format=suffix, dpi=dpi, metadata=metadata)
        with atomic_write(stem.with_name(f"{stem.name}.{suffix}")) as file:
            file.write(content.getvalue())


def _add_legend(figure: Figure, handles: Iterable[Artist], side: str) -> None:
    """In as few rows as the width allows. The figure grows by the legend's height."""
    by_label = {str(handle.get_label()): handle for handle in handles}
    entries = [(wrapped(label, figure.get_figwidth() - 0.5), handle) for label, handle in by_label.items()]
    for columns in range(min(len(entries), MAX_LEGEND_COLUMNS), 0, -1):
        columns = math.ceil(len(entries) / math.ceil(len(entries) / columns))  # the fewest that need no more rows
        # Matplotlib fills a legend column by column, and a reader goes row by row.
        labels, artists = zip(*(entry for column in range(columns) for entry in entries[column::columns]), strict=True)
        legend = figure.legend(artists, labels, loc=f"outside {side} center", ncols=columns)  # type: ignore[call-overload]
        width, height = legend.get_window_extent().size / figure.dpi
        if width <= figure.get_figwidth() - 0.05 or columns == 1:
            figure.set_figheight(figure.get_figheight() + height + 0.08)
            return
        legend.remove()


def _row_names(axes: Axes) -> list[str]:
    return [label.get_text() for label in axes.get_yticklabels()] if axes.yaxis_inverted() else []


def _finish(figure: Figure, handles: Sequence[Handles]) -> Figure:
    """Drop each label that a neighbour already states, make room for those that wrap, and add the legends."""
    panels = figure.axes
    lines, columns = panels[0].get_subplotspec().get_geometry()[:2]  # type: ignore[union-attr]
    x_names, y_names = [axes.get_xlabel() for axes in panels], [axes.get_ylabel() for axes in panels]
    row_names = [_row_names(axes) for axes in panels]
    for place, axes in enumerate(panels):
        below, left = place + columns, place - 1
        if below < len(panels) and x_names[below] == x_names[place]:
            axes.set_xlabel("")
        if place % columns and y_names[left] == y_names[place]:
            axes.set_ylabel("")
            same_rows = row_names[place] and row_names[left] == row_names[place]
            if same_rows or axes.get_shared_y_axes().joined(axes, panels[left]):
                axes.tick_params(labelleft=False)
    # A panel starts with room for one line of title and of axis label, and two of each row's name.
    more_text_lines = max((axes.get_title() + axes.get_xlabel()).count("\n") for axes in panels)
    more_text_lines += max(len(rows) * max([0, *(name.count("\n") - 1 for name in rows)]) for rows in row_names)
    figure.set_figheight(figure.get_figheight() + lines * more_text_lines * 1.3 * matplotlib.rcParams["font.size"] / 72)
    _add_legend(figure, (handle for each in handles for handle in each.series), "upper")
    _add_legend(figure, (handle for each in handles for handle in each.keys), "lower")
    return figure


class Figures:
    def __init__(self, analysis: Analysis, look: Look) -> None:
        self.analysis, self.look, self.results = analysis, look, StudyResults(analysis)

    def all(self) -> Iterator[tuple[str, str, Callable[[], Figure | None]]]:
        """Each figure's file name, its caption, and what draws it. One that has nothing to show is drawn as None."""
        analysis, grid = self.analysis, self.analysis.grid
        # Variants that the study has named itself keep their usual figures, and get the panels as well.
        only_grid = bool(grid and grid.named and (list(grid.cells), grid.tasks) == (analysis.variants, analysis.tasks))
        spread = f"the mean over seeds. Bands: {BANDS[self.look.band]}"
        yield "curves", f"Against steps: {spread}.", partial(self.curves, "", "steps", only_grid)
        held = "A run that has ended is held at its last value."
        yield "curves_time", f"Against training time: {spread}. {held}", partial(self.curves, "", "seconds", only_grid)
        by_factor = partial(self.curves, "", "steps", True) if grid and not only_grid else lambda: None
        yield "curves_by_factor", f"By factor: {spread}.", by_factor
        yield "scores", "Every seed's score, the mean over seeds, and its 95% t interval.", self.scores
        yield "interaction", "The mean score by factor, and its 95% t interval.", self.interaction
        yield "effects", "Main effects and interactions, with 95% intervals.", self.effects
        yield "published", "Our scores against the published ones, as the verdicts judge them.", self.published
        for name in analysis.further_curves:
            yield f"curves_{folder_name(name)}", f"{name}: {spread}.", partial(self.curves, name, "steps", only_grid)
        yield "aggregate", "Over all tasks, with 95% stratified bootstrap intervals.", self.aggregate

    def _at_most(self, limit: int, things: list, what: str) -> list:
        note = f"Figures show the first {limit} {what}; the tables hold all."
        if len(things) > limit and note not in self.analysis.notes:
            self.analysis.notes.append(note)
        return things[:limit]

    def _panels(self, count: int, rows: int = 0, group: int = 1) -> tuple[Figure, list[Axes]]:
        """`rows` counts the named rows in a panel, if it has any. Each `group` of panels stays in line, if it fits."""
        columns = min(count, group if 1 < group <= 6 else count if count <= 3 else math.ceil(math.sqrt(count)))
        if width := self.look.width_inches:
            fitting = max(1, int(width / (NARROWEST_WITH_ROWS_INCHES if rows else NARROWEST_INCHES)))
            columns = min(count, fitting) if count <= fitting else min(columns, fitting)
            if group > columns:
                columns = max(each for each in range(1, columns + 1) if group % each == 0)
            elif group > 1:
                columns -= columns % group
            height = 0.5 + 0.27 * rows if rows else min(max(0.62 * width / columns, 1.55), 2.4)
        else:
            scale = 1.4 if count == 1 else 1 if count <= 9 else 0.8
            width = (4.8 if rows else 4.2) * scale * columns
            height = 0.8 + 0.38 * rows if rows else 2.8 * scale
        lines = math.ceil(count / columns)
        figure = Figure((width, height * lines), layout="constrained")
        return figure, [figure.add_subplot(lines, columns, place + 1) for place in range(count)]

    def curves(self, metric: str, x: str, by_factor: bool) -> Figure | None:
        """A panel for each task. By factor, each is split by the levels of the factors that have no colour."""
        analysis, labels, grid = self.analysis, self.analysis.labels, self.analysis.grid
        tasks, parts = analysis.tasks, [("", analysis.variants)]
        if grid and by_factor:
            combinations = grid.combinations(without=analysis.colour_factor)
            tasks, parts = grid.tasks, [(labels.levels(levels), grid.having(levels)) for levels in combinations]
        shown = []
        for task in tasks:
            drawn = analysis.curves_on(task, metric, x)
            for title, variants in parts:
                if chosen := self._first([name for name in variants if name in drawn]):
                    shown.append((task, title, chosen))
        if not (shown := self._at_most(MAX_PANELS, shown, "panels")):
            return None
        figure, panels = self._panels(len(shown), group=len(parts))
        handles = []
        first_on_task: dict[str, Axes] = {}
        options: dict[str, Any] = {"metric": metric, "x": x, "smooth": self.look.smooth, "band": self.look.band}
        for (task, title, variants), axes in zip(shown, panels, strict=True):
            if (first := first_on_task.setdefault(task, axes)) is not axes:
                axes.sharex(first)
                axes.sharey(first)
            handles.append(plots.plot_curves(self.results, axes, task, variants=variants, **options))
            if title:
                axes.set_title(wrapped(f"{labels.of(task)}: {title}", 1.1 * width_inches(axes)))
        return _finish(figure, handles)

    def _first(self, variants: list[str]) -> list[str]:
        """As many as a panel can show, with the baseline among them."""
        first, baseline = self._at_most(MAX_VARIANTS, variants, "variants of a panel"), self.analysis.baseline
        return [*first[:-1], baseline] if baseline in variants[MAX_VARIANTS:] else first

    def _by_task(self, tasks: Iterable[str], plot: Callable[[Axes, str], Handles], rows: int = 0) -> Figure | None:
        if not (shown := self._at_most(MAX_PANELS, list(dict.fromkeys(tasks)), "panels")):
            return None
        figure, panels = self._panels(len(shown), rows)
        return _finish(figure, [plot(axes, task) for axes, task in zip(panels, shown, strict=True)])

    def scores(self) -> Figure | None:
        analysis, grid = self.analysis, self.analysis.grid
        order = analysis.variants
        if grid and grid.named:  # as the panels of the curves have them
            panels = map(grid.having, grid.combinations(without=analysis.colour_factor))
            order = list(dict.fromkeys([*(name for panel in panels for name in panel), *order]))
        scored = {task: analysis.scored(task) for task in analysis.tasks}
        rows = {task: self._first(sorted(names, key=order.index)) for task, names in scored.items() if names}

        def plot(axes: Axes, task: str) -> Handles:
            return plots.plot_scores(self.results, axes, task, variants=rows[task])

        return self._by_task(rows, plot, max(map(len, rows.values()), default=0))

    def interaction(self) -> Figure | None:
        grid = self.analysis.grid
        if not grid or len(grid.combinations(without=self.analysis.colour_factor)) > MAX_VARIANTS:
            return None
        return self._by_task(filter(self.analysis.scored, grid.tasks), partial(plots.plot_interaction, self.results))

    def effects(self) -> Figure | None:
        tasks = [effect.task for effect in self.analysis.effects]
        rows = len(self._at_most(MAX_VARIANTS, [task for task in tasks if task == tasks[0]], "effects"))
        return self._by_task(tasks, partial(plots.plot_effects, self.results, rows=rows), rows)

    def published(self) -> Figure | None:
        """A panel for each published score, whichever metric it is of, and whether of one task or of all."""
        analysis, labels = self.analysis, self.analysis.labels
        verdicts = [each for each in analysis.verdicts if each.claim.kind == "published" and each.means]
        verdicts = [each for each in verdicts if each.claim.variant in analysis.variants]
        verdicts = [each for each in verdicts if each.claim.task in (ALL_TASKS, *analysis.tasks)]
        if not (verdicts := self._at_most(MAX_PANELS, verdicts, "panels")):
            return None
        figure, panels = self._panels(len(verdicts), rows=2)
        handles = []
        for verdict, axes in zip(verdicts, panels, strict=True):
            claim, value = verdict.claim, verdict.claim.value or 0
            draw_interval(axes, 0, verdict.interval, line_styles(analysis, [claim.variant])[claim.variant]["color"])
            draw_interval(axes, 1, Interval(value), GREY, **plots.PUBLISHED_MARK)
            margin = axes.axvspan(value - claim.tolerance, value + claim.tolerance, color=GREY, alpha=0.15, linewidth=0)
            margin.set_label("margin of a match")
            axes.use_sticky_edges = False
            task, score = labels.of(str(claim.task)), analysis.measure_label(claim.measure)
            if claim.task == ALL_TASKS:
                task = f"{'Mean' if claim.average == 'mean' else 'IQM'} of tasks"
                score = f"normalised {score}" if analysis.results.manifest.references else score
            name_rows(
                axes, f"{task}: {verdict.outcome or verdict.words}", score, [labels.variant(claim.variant), "published"]
            )
            handles.append(Handles([], [add_key(axes, "the verdict's interval", marker="o"), margin]))
        return _finish(figure, handles)

    def aggregate(self) -> Figure | None:
        analysis, labels = self.analysis, self.analysis.labels
        by_variant = {each.variant: each for each in analysis.aggregates}
        if not (shown := [by_variant[name] for name in self._first(list(by_variant))]):
            return None
        styles = line_styles(analysis, [each.variant for each in shown])
        chances = {each.variant: each.improvement for each in shown if each.improvement}
        figure, panels = self._panels(3 if chances else 2, rows=max(len(shown), 4))

        def draw_rows(axes: Axes, title: str, x: str, intervals: dict[str, Interval]) -> None:
            for row, (variant, interval) in enumerate(intervals.items()):
                draw_interval(axes, row, interval, styles[variant]["color"])
            name_rows(axes, title, x, [labels.variant(variant) for variant in intervals])

        draw_rows(panels[0], "Interquartile mean", "normalised score", {each.variant: each.iqm for each in shown})
        pooled = np.concatenate([task for each in shown for task in each.scores])
        thresholds = np.linspace(min(pooled.min(), 0), max(np.quantile(pooled, 0.95), 1), 101)
        series: list[Artist] = []
        for each in shown:
            share, low, high = profile(each.scores, thresholds)
            series += panels[1].plot(thresholds, share, **styles[each.variant])
            panels[1].fill_between(thresholds, low, high, color=styles[each.variant]["color"], alpha=0.18, linewidth=0)
        name_axes(panels[1], "Performance profile", "normalised score", "share of runs above it")
        panels[1].locator_params(nbins=5)
        if chances:
            draw_rows(panels[2], "Probability of improvement", f"over {labels.variant(analysis.baseline)}", chances)
            panels[2].axvline(0.5, color=GREY, linewidth=0.6, zorder=0.9)
            panels[2].set_xlim(-0.03, 1.03)
        key = add_key(panels[1], "bars and bands: 95% bootstrap intervals", marker="o")
        return _finish(figure, [Handles(series, [key])])
