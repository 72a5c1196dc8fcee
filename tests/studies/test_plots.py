"""What the plots draw, read back from their axes."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from research import InputError, load_results
from research.studies import figures
from research.studies.analysis import Analysis, View
from research.studies.claims import Claim, read_claims
from research.studies.design import Cell, Design, Tier
from research.studies.plots import plot_curves, plot_effects, plot_interaction, plot_scores
from research.studies.results import gather
from research.studies.runs import Measure
from studies.support import BUDGET, GRID, research, write_study

PUBLISHED = Claim("theirs", "cpu", "published", "a", task="Task-v0", value=50, random=0, source="A paper")
PUBLISHED = replace(PUBLISHED, spread=2, seeds=4, budget=BUDGET, budget_unit="agent_steps")


@pytest.fixture
def axes():
    return Figure().add_subplot()


def legend(axes):
    return axes.get_legend_handles_labels()[1]


def drawn(axes, linestyle="-"):
    """The points of each line of that style."""
    return [line.get_xydata() for line in axes.lines if line.get_linestyle() == linestyle and len(line.get_xydata())]


@pytest.mark.parametrize(
    ("band", "half", "label"),
    [
        ("ci", 127.062, "95% interval of the mean"),
        ("se", 10, "± 1 standard error"),
        ("sd", 14.142, "± 1 standard deviation"),
    ],
)
def test_a_band_is_labelled_and_lies_within_the_axes(band, half, label, axes):
    plot_curves(load_results(write_study(Path("s"), {"a": [0, 20]})), axes, band=band)
    corners = axes.collections[0].get_paths()[0].vertices
    at_the_end = corners[corners[:, 0] == BUDGET, 1]
    assert (at_the_end.min(), at_the_end.max()) == pytest.approx((10 - half, 10 + half), abs=1e-3)
    assert axes.get_ylim()[0] < corners[:, 1].min() and corners[:, 1].max() < axes.get_ylim()[1]
    assert legend(axes) == ["a", f"{label}, 2 seeds"]


def test_smoothing_is_a_mean_over_the_steps_before(axes):
    out = write_study(Path("s"), {"a": [[(10, 0), (340, 6), (670, 12), (1000, 30)]]})
    plot_curves(load_results(out), axes, smooth=0.4)
    assert drawn(axes)[0].tolist() == [[10, 0], [340, 3], [670, 9], [1000, 21]]
    assert legend(axes) == ["a", "moving mean over 40% of training"]


def test_a_published_score_is_drawn_only_with_its_own_metric(axes):
    length = replace(PUBLISHED, claim="length", measure=Measure("length"), value=8)
    results = load_results(write_study(Path("s"), {"a": [1, 2, 3], "b": [1, 2, 3]}, [PUBLISHED, length]))
    plot_curves(results, axes)
    assert [line[0, 1] for line in drawn(axes, "--")] == [50]
    assert axes.get_ylim()[1] > 50 and "published" in legend(axes)
    axes.clear()
    plot_scores(results, axes)
    below_a = [line[:, 0] for line in drawn(axes) if len(line) == 2 and 0 < line[0, 1] < 0.5]
    assert below_a == [pytest.approx([50 - 3.1824, 50 + 3.1824], abs=1e-3)]
    panels = figures.Figures(results._analysis, figures.Look()).published().axes
    assert [panel.get_title() for panel in panels] == ["Task-v0: falls short", "Task-v0: inconclusive"]


def test_a_published_score_at_another_budget_says_so(axes):
    plot_curves(load_results(write_study(Path("s"), {"a": [1]}, [replace(PUBLISHED, budget=5000)])), axes)
    assert legend(axes) == ["a", "published (not comparable)"]


def claims_with_curve(curve, metric="return"):
    Path("theirs.csv").write_text(curve)
    Path("expected.csv").write_text(
        f"claim,tier,kind,variant,metric,scored_on,value,curve_file\nc,cpu,threshold,a,{metric},training,1,theirs.csv\n"
    )
    tier = Tier("cpu", [Cell("a", "Task-v0", "", [], [0])])
    return read_claims(Path("expected.csv"), Design("demo", "Demo", {"cpu": tier}))


@pytest.mark.parametrize(("metric", "kind"), [("return", ""), ("length", "training length")])
def test_a_published_curve_is_stored_with_the_study_and_drawn(metric, kind, axes):
    claims = claims_with_curve("Task;Env steps;Value\nTask-v0;900;4,5\nOther;900;0\nTask-v0;100;1\n", metric)
    out = write_study(Path("s"), {"a": [1]}, claims)
    Path("theirs.csv").unlink()
    plot_curves(load_results(out), axes, metric=kind)
    assert [line.tolist() for line in drawn(axes, "--")] == [[[100, 1], [900, 4.5]]]
    assert legend(axes) == ["a", "published"]


@pytest.mark.parametrize(
    ("curve", "message"),
    [
        ("env_steps,value\n1,1\n1,2\n", "line 3: There are two values at step 1"),
        ("task,env_steps,value\nOther,1,1\nOther,2,2\n", "has 0 for its task"),
        ("env_steps,value\n1,1\n2,n/a\n", "value a number"),
    ],
)
def test_a_bad_published_curve_is_refused(curve, message):
    with pytest.raises(InputError, match=message):
        claims_with_curve(curve)


def test_the_plots_of_a_grid_show_its_numbers(axes):
    results = load_results(write_study(Path("s"), GRID))
    lines = plot_interaction(results, axes).series
    assert {line.get_label(): line.get_ydata().tolist() for line in lines} == {
        "double_q = false": [2, 6, 6],
        "double_q = true": [4, 10, 14],
    }
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1", "3", "10"]
    axes.clear()
    plot_effects(results, axes)
    bars = [line[:, 0].tolist() for line in drawn(axes)[1:] if len(line) == 2]
    assert bars == [[row["low"], row["high"]] for row in results.effects]
    assert axes.get_yticklabels()[2].get_text() == "n_step: 10 vs 1"


@pytest.mark.parametrize("plot", [plot_curves, plot_scores, plot_interaction, plot_effects])
def test_one_seed_promises_no_interval(plot, axes):
    plot(load_results(write_study(Path("s"), {name: scores[:1] for name, scores in GRID.items()})), axes)
    assert legend(axes) and not any("95%" in label for label in legend(axes))


@pytest.mark.slow
def test_the_manuals_example_draws_its_figure(capsys):
    manual = (Path(__file__).parents[2] / "docs" / "experiments.md").read_text(encoding="utf-8")
    example = {}
    exec(re.search(r"### In Python\s+```python(.*?)```", manual, re.DOTALL)[1], example)
    example["plt"].switch_backend("agg")
    example["draw_ablation"](write_study(Path("s"), GRID))
    example["plt"].close()
    assert "'estimate': 4.66" in capsys.readouterr().out
    assert Path("ablation.pdf").read_bytes().startswith(b"%PDF")


def test_a_plot_says_what_it_lacks(axes):
    results = load_results(write_study(Path("s"), {("a", "x"): [1], ("a", "y"): [1]}))
    with pytest.raises(InputError, match="2 tasks"):
        plot_curves(results, axes)
    with pytest.raises(InputError, match="not a full grid"):
        plot_effects(results, axes, "x")


@pytest.mark.parametrize(
    ("colour_by", "ends"),
    [
        (None, {"double_q = false": [2, 6, 6], "double_q = true": [4, 10, 14]}),
        ("double_q", {"n_step = 1": [2, 4], "n_step = 3": [6, 10], "n_step = 10": [6, 14]}),
    ],
)
def test_a_grids_curves_are_in_panels_on_one_scale(colour_by, ends):
    analysis = Analysis(gather([write_study(Path("s"), GRID)]), view=View(colour_by=colour_by))
    panels = figures.Figures(analysis, figures.Look()).curves("", "steps", by_factor=True).axes
    assert {
        panel.get_title().removeprefix("Task-v0: "): [line[-1, 1] for line in drawn(panel)] for panel in panels
    } == ends
    assert len({panel.get_ylim() for panel in panels}) == 1
    assert len({tuple(line.get_color() for line in panel.lines) for panel in panels}) == 1
    highest = max(band.get_paths()[0].vertices[:, 1].max() for band in panels[-1].collections[:-1])
    assert panels[0].get_ylim()[1] > highest


def test_long_names_of_rows_do_not_overlap():
    outcomes = {f"model.first_setting=long model.second_setting=longer model.third={n}": [1, 2] for n in range(6)}
    analysis = Analysis(gather([write_study(Path("s"), outcomes)]))
    with figures.style(for_print=True):
        figure = figures.Figures(analysis, figures.Look(width_inches=3.25)).scores()
        figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 6


@pytest.mark.slow
def test_figures_at_a_columns_width_hold_all_their_text(monkeypatch, caplog):
    saved, save = {}, figures.save

    def keep(figure, stem, for_print):
        save(figure, stem, for_print)
        ink = np.asarray(Image.open(stem.with_suffix(".png")).convert("L")) < 255
        saved[stem.name] = not (ink[[0, -1]].any() or ink[:, [0, -1]].any())  # what is cut off touches an edge

    monkeypatch.setattr(figures, "save", keep)
    out = write_study(Path("s"), GRID)
    assert research("report", out, "--width", "234.88pt", "--smooth", 0.1) == 0
    assert saved == dict.fromkeys(["curves", "curves_time", "scores", "interaction", "effects"], True)
    assert "could not be drawn" not in caplog.text
    for name in saved:
        points = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", (out / f"{name}.pdf").read_bytes())[1]
        assert np.isclose(float(points), 3.25 * 72, atol=0.05)
