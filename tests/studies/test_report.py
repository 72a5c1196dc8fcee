import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from research.studies import figures, publish
from research.studies.analysis import Analysis
from research.studies.claims import Claim
from research.studies.curves import mean_and_band, thin
from research.studies.report import write_report
from research.studies.reproductions import load_hooks, shipped_reproductions
from research.studies.results import gather
from research.studies.runs import Measure
from studies.support import config, research, rows, write_run, write_study

ORDERING = Claim("wins", "cpu", "ordering", "a", versus="b", task="Task-v0")
ODD_NAME = r"=<img src=x onerror=document.title='ran'> $\oops{$ 50% a_b|c & é"
# Added to a copy of the report, to ask the browser what it made of it.
PROBE = """<script>onload = () => { const images = [...document.images];
document.body.dataset.found = [images.length, images.filter(image => image.naturalWidth > 300).length,
  document.documentElement.scrollWidth <= innerWidth, document.title].join() }</script>"""


@pytest.fixture(scope="module")
def odd_report(tmp_path_factory):
    outcomes = {
        ("a", "x"): [1, 2, 3],
        ("a", "$y$"): [4, 5, 6],
        (ODD_NAME, "x"): [4, 5, 9],
        (ODD_NAME, "$y$"): [7, 8, 9],
    }
    out = write_study(tmp_path_factory.mktemp("report") / "étude one", outcomes)
    assert research("report", out) == 0
    return out


@pytest.mark.slow
def test_names_stay_text_in_every_format(odd_report):
    assert {row["variant"] for row in rows(odd_report / "table.csv")} == {"a", f"'{ODD_NAME}"}
    assert r"=\<img src=x onerror=document.title='ran'\> \$\\oops{\$ 50% a\_b\|c \& é" in (
        odd_report / "table.md"
    ).read_text(encoding="utf-8")
    assert r"\$\textbackslash{}oops\{\$ 50\% a\_b\textbar{}c \& \'{e}" in (odd_report / "table.tex").read_text("utf-8")
    for name in ("curves", "curves_time", "scores", "aggregate"):
        assert (odd_report / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_several_tasks_give_an_aggregate(odd_report):
    baseline, other = rows(odd_report / "aggregate.csv")
    # Scaled from worst to best, the baseline has 0, 1/8, 2/8 and 0, 1/5, 2/5; the outer two are dropped.
    assert float(baseline["iqm"]) == pytest.approx((0 + 1 / 8 + 1 / 5 + 2 / 8) / 4)
    assert float(other["improvement"]) == 1


@pytest.mark.slow
def test_a_browser_shows_the_report(odd_report, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium on PATH, which `make test` installs wherever there is apt")
    page = (odd_report / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and not re.search(r"""(src|href)=["'](?!data:)""", page)
    # Without its content policy, which would stop the probe, and would hide a name that was not escaped.
    unguarded, removed = re.subn(r'<meta http-equiv="Content-Security-Policy"[^>]*>', PROBE, page)
    assert removed == 1
    (tmp_path / "probed.html").write_text(unguarded, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    command = [browser, *flags.split(), "--disable-component-update", f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += ["--window-size=1280,900", "--dump-dom", (tmp_path / "probed.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    assert 'data-found="4,4,true,Demo"' in shown
    assert ">=&lt;img src=x" in shown


@pytest.mark.usefixtures("no_figures")
class TestTables:
    def test_the_baseline_and_the_metric_are_the_users(self):
        out = write_study(Path("s"), {"k=1": [1, 2, 3], "k=2": [11, 12, 13]})
        assert research("report", out, "--baseline", "2") == 0
        first, second = rows(out / "table.csv")
        assert (first["baseline"], float(first["difference"]), second["difference"]) == ("k=2", -10, "")
        assert float(first["difference_low"]) == pytest.approx(-12.267, abs=1e-3)
        assert "<th>model.name</th>" in (out / "report.html").read_text(encoding="utf-8")
        for metric, mean in (("length", 7), ("loss", 1), ("updates", 50), ("training:length", 7)):
            assert research("report", out, "--metric", metric) == 0
            assert float(rows(out / "table.csv")[0]["mean"]) == mean

    def test_an_unknown_metric_names_the_nearest(self, capsys):
        assert research("report", write_study(Path("s"), {"a": [1]}), "--metric", "los") == 2
        assert "The nearest is 'loss'" in capsys.readouterr().err

    def test_folders_from_several_machines_give_one_verdict(self):
        one = write_study(Path("one"), {"a": [10, 11, None], "b": [None, 2, None]}, [ORDERING])
        two = write_study(Path("two"), {"a": [None, 11, 12], "b": [1, {"status": "failed"}, 3]}, [ORDERING])
        assert research("report", one, "--strict") == 1
        assert rows(one / "verdicts.csv")[0]["verdict"] == "not run"
        assert research("report", one, two, "--out", "both", "--strict") == 0
        (verdict,) = rows(Path("both/verdicts.csv"))
        assert (verdict["verdict"], verdict["seeds"], float(verdict["estimate"])) == ("reproduced", "3 and 3", 9)

    def test_folders_whose_variants_differ_are_not_merged(self, capsys):
        write_study(Path("one"), {"a": [1]}, configs={"a": config(gamma=0.9)})
        write_study(Path("two"), {"a": [1]}, configs={"a": config(gamma=0.5)}, first_seed=1)
        assert research("report", "one", "two") == 2
        assert "model.gamma: 0.9 -> 0.5" in capsys.readouterr().err

    def test_plain_runs_and_another_librarys_curves(self):
        for name, (gamma, seed, score) in enumerate([(0.9, 0, 1), (0.9, 1, 3), (0.9, 1, 3), (0.5, 0, 7)]):
            write_run(Path("mine") / str(name), config(gamma=gamma, lr=1), seed, score)
        Path("peer.csv").write_text("Task;Variant;Seed;Env steps;Value\nTask-v0;peer;0;1000;4,5\nTask-v0;peer;0;10;0\n")
        assert research("report", "mine", "--curves", "peer.csv") == 0
        table = [(row["variant"], row["seeds"], row["mean"]) for row in rows(Path("runs/report/table.csv"))]
        assert table == [("model.gamma=0.9", "2", "2"), ("model.gamma=0.5", "1", "7"), ("peer", "1", "4.5")]

    def test_a_run_that_stops_at_its_first_evaluation_stays_on_the_evaluation_curve(self):
        settings = config() | {"score": {"metric": "return", "source": "evaluation", "last": 1}}
        for seed, evaluations in enumerate(["500,9\n", "500,1\n1000,3\n"]):
            write_run(Path("mine") / str(seed), settings, seed, -5)
            Path("mine", str(seed), "evaluations.csv").write_text(f"env_steps,return\n{evaluations}")
        [curves] = Analysis(gather([Path("mine")])).curves.values()
        assert {curve.metric for curve in curves} == {"evaluation return"}
        assert mean_and_band(curves, "steps")[1][[0, -1]].tolist() == [5, 6]

    def test_our_own_curves_read_back(self):
        assert research("report", write_study(Path("s"), {"a": [1, 2, 6]})) == 0
        assert research("report", "s/curves.csv", "--out", "again") == 0
        assert rows(Path("again/table.csv")) == rows(Path("s/table.csv"))

    def test_failed_diverged_and_extended_runs(self):
        failed, extended = {"status": "failed", "error": "<b>no disk</b>"}, {"steps": 2000, "episodes": 500}
        out = write_study(Path("s"), {"a": [4, 8, failed, extended], "b": [10, {"status": "diverged"}]})
        assert research("report", out) == 0
        assert [(row["seeds"], row["mean"]) for row in rows(out / "table.csv")] == [("2", "6"), ("2", "7")]
        assert "&lt;b&gt;no disk" in (out / "report.html").read_text(encoding="utf-8")

    @pytest.mark.parametrize(
        ("other", "warned"),
        [
            ({"update": "off: another reason", "acting": "traced"}, None),
            ({"update": "compiled", "acting": "traced"}, "update is compiled or off."),
            (None, "update is not recorded or off; acting is not recorded or traced."),
        ],
    )
    def test_times_from_different_shortcuts_get_a_warning(self, other, warned):
        ours = {"shortcuts": {"update": "off: one reason", "acting": "traced"}}
        faster = replace(ORDERING, claim="faster", measure=Measure("train_seconds", "summary"))
        out = write_study(Path("s"), {"a": [ours] * 3, "b": [{"shortcuts": other}] * 3}, [ORDERING, faster])
        assert research("report", out) == 0
        page = (out / "report.html").read_text(encoding="utf-8")
        assert ("Warning: Training times on Task-v0" in page) == bool(warned)
        note = f"Its times come from runs with different shortcuts: {warned}" if warned else ""
        assert [row["note"] for row in rows(out / "verdicts.csv")] == ["", note]

    def test_a_folder_that_is_not_ours_is_left_alone(self):
        Path("thesis").mkdir()
        Path("thesis/report.html").write_text("mine")
        assert research("report", write_study(Path("s"), {"a": [1]}), "--out", "thesis") == 2
        assert research("report", "s", "--out", write_study(Path("other"), {"a": [1]})) == 2
        assert research("report", "thesis") == 2
        assert [path.read_text() for path in Path("thesis").iterdir()] == ["mine"]


def broken(*arguments):
    raise ValueError("no ink")


@pytest.mark.parametrize(
    ("hook", "named"), [(broken, "The figures of run.py"), (lambda results: {"own": "no figure"}, "The figure own")]
)
def test_a_figure_that_fails_costs_nothing_else(hook, named, monkeypatch, caplog):
    drawings = [("curves", "", broken), ("scores", "Still drawn", lambda: Figure((1, 1)))]
    monkeypatch.setattr("research.studies.figures.Figures.all", lambda self: drawings)
    out = write_study(Path("s"), {"a": [10, 11, 12], "b": [1, 2, 3]}, [ORDERING])
    (out / "curves.png").write_text("an earlier report's")
    assert write_report(Analysis(gather([out])), out, hook) == list(out.glob("*.png")) == [out / "scores.png"]
    assert rows(out / "verdicts.csv")[0]["verdict"] == "reproduced"
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "Still drawn" in page
    for text in (page, caplog.text):
        assert f"{named} could not be drawn" in text
        assert "The figure curves could not be drawn. ValueError: no ink" in text


@pytest.mark.slow
def test_r2d2_draws_its_figure_before_any_discrepancy_is_logged():
    out = write_study(Path("s"), {"stored + burn-in": [1]})
    hook = load_hooks(shipped_reproductions()["r2d2"])["figures"]
    with figures.style():
        figures.save(hook(gather([out]))["discrepancy"], out / "discrepancy")
    assert (out / "discrepancy.png").exists()


def test_a_fault_in_planning_the_figures_costs_nothing_else(monkeypatch, caplog):
    monkeypatch.setattr("research.studies.figures.Figures.all", broken)
    out = write_study(Path("s"), {"a": [10, 11, 12], "b": [1, 2, 3]}, [ORDERING])
    assert research("report", out, "--strict") == 0
    assert len(rows(out / "table.csv")) == 2
    assert "The figures could not be drawn. ValueError: no ink" in caplog.text


def test_thinning_averages_each_stretch():
    steps, values = thin(np.arange(1.0, 7), np.array([1.0, 3, 5, 7, 0, 2]), 3)
    assert (steps.tolist(), values.tolist()) == ([2, 4, 6], [2, 6, 1])


def test_episodes_that_end_on_the_same_step_are_drawn_as_their_mean():
    together = [(500, 0), (500, 10), (1000, 20), (1000, 40)]
    analysis = Analysis(gather([write_study(Path("s"), {"a": [together]})]))
    steps, mean, _ = mean_and_band(analysis.curves["", "Task-v0", "a"], "steps")
    assert (steps.tolist(), mean.tolist()) == ([500, 1000], [5, 30])


def test_a_band_does_not_narrow_where_two_seeds_cross_between_their_points():
    crossing = [[(500, 0), (1000, 2)], [(500, 2), (1000, 0)]]
    analysis = Analysis(gather([write_study(Path("s"), {"a": crossing})]))
    _, _, half = mean_and_band(analysis.curves["", "Task-v0", "a"], "steps", "se")
    assert half == pytest.approx(1)


def test_a_run_that_ended_early_stays_in_the_mean():
    early = {"stopped_early": True, "episodes": [(100, 0), (200, 10)]}
    analysis = Analysis(gather([write_study(Path("s"), {"a": [early, [(100, 0), (1000, 2)]]})]))
    steps, mean, _ = mean_and_band(analysis.curves["", "Task-v0", "a"], "steps")
    assert (steps[-1], mean[-1]) == (1000, 6)


@pytest.mark.slow
def test_a_large_figure_is_published_small():
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (700, 700, 3), dtype=np.uint8)).save("noise.png")
    assert 50_000 < len(publish._read([Path("noise.png")])["noise.png"]) < 300_000
