"""`reproduce`, `ablate` and `tune`, on real runs of a few hundred steps."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import filelock
import pytest

from research.config.yaml_files import read_yaml
from research.studies.design import read_design
from research.studies.manifest import Group
from research.studies.runner import Job, Machine
from research.studies.study import Options, Study
from studies.support import research, rows

TINY = ["--steps", "100", "--model.hidden", "[4]", "--model.batch_size", "4"]
TWO_TASKS = ["CartPole-v1", "Acrobot-v1"]
STUDY = """\
title: A demonstration
config: dqn/cartpole
set: {steps: 100, model.hidden: [4], model.batch_size: 4}
variants: {a: {}}
tiers:
  cpu: {cost: a moment, seconds: 200}
  gpu: {set: {steps: 1e8, trainer.accelerator: gpu}, tasks: [CartPole-v1, Acrobot-v1], smoke: {steps: 60}}
"""
CLAIMS = """\
claim,tier,kind,variant,task,metric,scored_on,value,direction
low,cpu,threshold,a,,updates,summary,1,higher
close,cpu,threshold,a,,train_seconds,summary,{close},lower
other,gpu,threshold,a,*,return,training,1,higher
"""
HOOKS = """\
def prepare(options, folder):
    (folder / "prepared").write_text(options.tier)
    return {"model.gamma": 0.5}

def figures(results):
    from matplotlib.figure import Figure
    figure = Figure((1, 1))
    figure.subplots().plot(results.scores("a", "CartPole-v1"))
    return {"own": figure}
"""
FAULTY = """\
from gymnasium.envs.classic_control import CartPoleEnv
import os

class Faulty(CartPoleEnv):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        if self.fault == "raises":
            raise RuntimeError("the simulator broke")
        if self.fault == "dies":
            os._exit(7)
        return super().step(action)
"""

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def paper():
    folder = Path("my papér")
    folder.mkdir()
    for name, text in (("study.yaml", STUDY), ("expected.csv", CLAIMS.format(close=1000)), ("run.py", HOOKS)):
        (folder / name).write_text(text)
    return folder


def checkpoints(out):
    return {path: path.stat().st_mtime_ns for path in Path(out).rglob("last.ckpt")}


def test_listing_and_help_import_nothing_heavy():
    script = """\
import sys
from research.cli import main
main(["list"])
for command in ("reproduce", "ablate", "report", "tune"):
    try:
        main([command, "--help"])
    except SystemExit:
        pass
sys.exit(", ".join({"torch", "scipy", "matplotlib"} & set(sys.modules)) or 0)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_reader_that_leaves_early_gets_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "research", "list"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
def test_workers_run_the_commands_own_package_beside_another_of_its_name(start_method, tmp_path):
    (tmp_path / "research").mkdir()
    (tmp_path / "research/__init__.py").write_text("raise RuntimeError('another copy')")
    (tmp_path / "tasks.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv as Pole")
    command = [Path(sys.executable).with_name("research")]
    arguments = ["ablate", "dqn/cartpole", "--env", "tasks.Pole", "--seeds", "1", *TINY]
    environment = os.environ | {"RESEARCH_START_METHOD": start_method}
    done = subprocess.run([*command, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_reproduce_from_a_dry_run_to_publishing(paper, capsys):
    out, published = Path("runs/my papér-cpu"), Path("results/my papér/cpu")
    assert research("reproduce", paper, "--dry-run") == 0
    assert "3.3 min each, as stated" in capsys.readouterr().out
    assert not out.exists()

    assert research("reproduce", paper, "--index", 1) == 0
    assert [path.parents[1].name for path in checkpoints(out)] == ["seed-1"]
    first = checkpoints(out)
    assert research("reproduce", paper, "--strict", "--publish") == 0
    assert first.items() < checkpoints(out).items()
    assert [row["verdict"] for row in rows(published / "verdicts.csv")] == ["reproduced"] * 2
    assert {read_yaml(path)["model"]["init_args"]["gamma"] for path in out.rglob("config.yaml")} == {0.5}
    assert "| my papér | cpu | 2 |" in Path("results/README.md").read_text(encoding="utf-8")
    assert not list(out.rglob("replay"))
    assert {"scores.csv", "curves.csv", "own.png", "own.pdf", "provenance.json"} < {p.name for p in published.iterdir()}
    assert not any(str(Path.cwd()).encode() in path.read_bytes() for path in published.iterdir())
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 100

    # A threshold at the mean of the runs can be neither met nor missed.
    seconds = [float(row["train_seconds"]) for row in rows(out / "scores.csv")]
    (paper / "expected.csv").write_text(CLAIMS.format(close=f"{sum(seconds) / 3:.12f}"))
    assert research("reproduce", paper, "--strict") == 1
    for _ in range(2):
        assert research("reproduce", paper, "--rerun-inconclusive") == 0
        assert [int(row["seed"]) for row in rows(out / "scores.csv")] == [0, 1, 2, 10_000, 10_001, 10_002]
    shown = [(row["attempt"], row["seeds"], row["confidence"]) for row in rows(out / "verdicts.csv")]
    assert shown == [("rerun", "6", "0.99")] * 2  # every seed is pooled, at the level of an unplanned look


@pytest.mark.slow
def test_tasks_are_published_one_after_another_from_any_folder(paper):
    def state(tasks, *claims):
        (paper / "study.yaml").write_text(STUDY.replace("seconds: 200", f"tasks: {tasks}"))
        lines = ["claim,tier,kind,variant,task,metric,scored_on,value,direction,role", *claims]
        (paper / "expected.csv").write_text("\n".join(lines))

    def publish(tasks, out):
        return research("reproduce", paper, "--tasks", tasks, "--out", out, "--publish")

    published = Path("results/my papér/cpu")
    pole, acrobot = (f"{task},cpu,threshold,a,{task},updates,summary,1,higher,primary" for task in TWO_TASKS)
    state(TWO_TASKS, pole, acrobot)
    assert publish("CartPole-v1", "first") == 0
    assert research("reproduce", paper, "--rejudge") == 0
    shown = [(row["claim"], row["verdict"], row["confidence"]) for row in rows(published / "verdicts.csv")]
    assert shown == [("CartPole-v1", "reproduced", "0.975")]  # the claim that is still to come keeps half the level
    scores, curves = rows(published / "scores.csv"), rows(published / "curves.csv")
    (figure,) = published.glob("CartPole-v1*-own.png")

    state(TWO_TASKS, pole.replace(",1,", ",2,"), acrobot)
    assert publish("Acrobot-v1", "second") == 2  # a published claim has changed
    assert rows(published / "scores.csv") == scores
    state(TWO_TASKS, pole, acrobot)
    for _ in range(2):
        assert publish("Acrobot-v1", "second") == 0
        assert [row["task"] for row in rows(published / "scores.csv")] == ["CartPole-v1"] * 3 + ["Acrobot-v1"] * 3
    assert rows(published / "scores.csv")[:3] == scores and rows(published / "curves.csv")[: len(curves)] == curves
    assert [row["verdict"] for row in rows(published / "verdicts.csv")] == ["reproduced"] * 2
    provenance = json.loads((published / "provenance.json").read_text())
    assert (provenance["runs"], [part["tasks"] for part in provenance["parts"]]) == (6, [[each] for each in TWO_TASKS])
    assert figure.exists()

    # A tier that was published whole, and has since gained a task.
    state(TWO_TASKS[:1], pole)
    assert research("reproduce", paper, "--out", "first", "--publish") == 0
    assert not figure.exists()
    state(TWO_TASKS, pole, acrobot)
    assert publish("Acrobot-v1", "second") == 0
    assert len(rows(published / "scores.csv")) == 6 and (published / "own.png").exists()


@pytest.mark.slow
def test_a_claim_on_two_tasks_is_judged_when_the_second_is_published(paper, capsys):
    def state(mark, budget=100):
        header = "claim,tier,kind,variant,task,metric,scored_on,value,direction,budget,budget_unit"
        claim = f"both,cpu,threshold,a,*,env_steps,summary,{mark},higher,{budget},agent_steps"
        (paper / "expected.csv").write_text(f"{header}\n{claim}")

    def publish(task, out):
        return research("reproduce", paper, "--tasks", task, "--out", out, "--publish")

    (paper / "study.yaml").write_text(STUDY.replace("seconds: 200", f"tasks: {TWO_TASKS}"))
    verdicts = Path("results/my papér/cpu/verdicts.csv")
    state(90, budget=200)
    assert publish("CartPole-v1", "wrong budget") == 2
    assert "do not fit claim 'both'. The published budget is 200 agent steps" in capsys.readouterr().err
    state(90)
    assert publish("CartPole-v1", "first") == 0
    assert [row["verdict"] for row in rows(verdicts)] == ["not run"]

    state(80)
    assert publish("Acrobot-v1", "second") == 2
    assert "no claim 'both' with the same needs" in capsys.readouterr().err
    state(90)
    assert publish("Acrobot-v1", "second") == 0
    assert [(row["verdict"], float(row["estimate"])) for row in rows(verdicts)] == [("reproduced", 100)]
    assert research("reproduce", paper, "--tasks", *TWO_TASKS, "--out", "first", "--publish") == 0
    assert publish("Acrobot-v1", "second") == 2
    assert "has figures of CartPole-v1, Acrobot-v1 together" in capsys.readouterr().err


def test_a_variant_that_left_the_study_before_it_began_does_not_hold_up_publishing(paper):
    (paper / "study.yaml").write_text(STUDY.replace("{a: {}}", "{a: {}, b: {model.double_q: true}}"))
    assert research("reproduce", paper, "--index", 0) == 0

    (paper / "study.yaml").write_text(STUDY)
    assert research("reproduce", paper, "--publish") == 0
    assert [row["variant"] for row in rows(Path("results/my papér/cpu/scores.csv"))] == ["a"] * 3


def test_a_rerun_adds_seeds_up_to_the_next_look(paper):
    design = read_design(paper / "study.yaml")
    study = Study(design, replace(design.tier("cpu"), cells=[]), Path("out"), Options())
    study.manifest.groups = [Group("a", "t", {}, [0, 1, 2]), Group("b", "t", {}, [0, 1, 2])]
    study.manifest.planned = {"a": {"t": [0, 1, 2]}, "b": {"t": [0, 1, 2]}}
    for looks, added in (({}, 0), ({"c": {("a", "t"): 6}}, 3), ({}, 3), ({"c": {("a", "t"): 12}}, 9)):
        jobs = [(job.group.variant, job.seed) for job in study.rerun_jobs(looks)]
        assert jobs == [("a", 10_000 + place) for place in range(added)]


@pytest.mark.slow
def test_a_gpu_tier_needs_a_gpu_except_to_smoke(paper, capsys, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert research("reproduce", paper, "--tier", "gpu") == 2
    assert "needs a GPU" in capsys.readouterr().err
    assert research("reproduce", paper, "--tier", "gpu", "--smoke", "--out", "smoke") == 0
    assert [(row["task"], row["env_steps"]) for row in rows(Path("smoke/scores.csv"))] == [("CartPole-v1", "60")]
    assert rows(Path("smoke/verdicts.csv")) == []
    assert research("reproduce", paper, "--out", "smoke") == 2
    assert "holds a smoke test" in capsys.readouterr().err


@pytest.mark.slow
def test_a_shortened_study_never_passes_for_the_whole(paper, capsys):
    assert research("reproduce", paper, "--steps", 50, "--publish") == 2
    assert research("reproduce", paper, "--index", 0, "--publish") == 2
    assert research("reproduce", paper, "--steps", 50, "--seeds", 1, "--out", "short", "--keep-replay") == 0
    assert {row["verdict"] for row in rows(Path("short/verdicts.csv"))} == {"not comparable"}
    assert list(Path("short").rglob("replay"))
    assert research("reproduce", paper, "--out", "short") == 2
    assert "data.steps: 50 -> 100" in capsys.readouterr().err
    shutil.rmtree("short/runs/a")
    assert research("reproduce", paper, "--seeds", 1, "--out", "short") == 0
    assert {row["verdict"] for row in rows(Path("short/verdicts.csv"))} == {"inconclusive"}


def test_a_benchmark_takes_over_its_tier(paper):
    (paper / "study.yaml").write_text("tiers: {cpu: {cost: a minute}}")
    (paper / "run.py").write_text("def benchmark(options, out):\n    (out / 'speed.csv').write_text(options.tier)\n")
    assert research("reproduce", paper, "--publish", "elsewhere") == 0
    assert Path("elsewhere/my papér/cpu/speed.csv").read_text() == "cpu"
    assert json.loads(Path("elsewhere/my papér/cpu/provenance.json").read_text())["files"] == ["speed.csv"]


@pytest.mark.slow
def test_ablate_checks_first_and_adds_only_missing_runs(capsys):
    assert research("ablate", "dqn/cartpole", *TINY, "--vary", "model.gamma=0.5,7") == 2
    assert "model.gamma=7" in capsys.readouterr().err
    assert not Path("runs").exists()
    assert research("ablate", "dqn/cartpole", *TINY, "--vary", "model.gamma=0.5", "--seeds", 1) == 0
    first = checkpoints("runs")
    assert research("ablate", "dqn/cartpole", *TINY, "--vary", "model.gamma=0.5,0.6", "--seeds", 2) == 0
    (out,) = Path("runs").iterdir()
    assert first.items() < checkpoints(out).items()
    for row in rows(out / "scores.csv"):
        config = read_yaml(out / row["run"] / "config.yaml")
        assert (f"model.gamma={config['model']['init_args']['gamma']}", str(config["seed"])) == (
            row["variant"],
            row["seed"],
        )
        assert float(row["score"]) == pytest.approx(
            json.loads((out / row["run"] / "summary.json").read_text())["score"]
        )
    assert len(checkpoints(out)) == 4


@pytest.mark.slow
def test_a_run_that_another_command_holds_is_left_to_it(capsys):
    held = Group("dqn/cartpole", "CartPole-v1", {}, []).run_folder(Path("out"), 1)
    command = ["ablate", "dqn/cartpole", *TINY, "--seeds", 2, "--out", "out"]
    assert research(*command, "--index", 0) == 0
    held.mkdir()
    with filelock.FileLock(held / ".lock"):
        assert research(*command) == 1
    assert "in use by another running command" in capsys.readouterr().err
    assert [row["status"] for row in rows(Path("out/scores.csv"))] == ["finished", "missing"]


@pytest.mark.slow
def test_a_failed_run_does_not_stop_the_others(capsys):
    Path("faulty_study_env.py").write_text(FAULTY)
    vary = ["--env", "faulty_study_env.Faulty", "--vary", "data.env.kwargs.fault=raises,dies,none"]
    assert research("ablate", "dqn/cartpole", *TINY, *vary, "--seeds", 1, "--out", "out") == 1
    raises, dies, sound = rows(Path("out/scores.csv"))
    assert [row["status"] for row in (raises, dies, sound)] == ["failed", "failed", "finished"]
    assert "the simulator broke" in raises["error"] and "exit code 7" in dies["error"]
    assert "the simulator broke" in capsys.readouterr().err


@pytest.mark.slow
def test_tune_reports_the_winner_from_fresh_seeds_and_continues():
    Path("space.yaml").write_text("model.gamma: {low: 0, high: 1}\nmodel.n_step: {low: 1, high: 3}\n")
    command = ["tune", "dqn/cartpole", *TINY, "--space", "space.yaml", "--trials", 3, "--seeds", 1, "--out", "out"]
    assert research(*command) == 0
    trials, first = rows(Path("out/trials.csv")), checkpoints("out")
    best = max(trials, key=lambda row: float(row["search_score"]))
    assert all(0 < float(row["model.gamma"]) < 1 and row["model.n_step"] in "123" for row in trials)
    assert read_yaml(Path("out/best.yaml"))["model"]["init_args"]["gamma"] == float(best["model.gamma"])
    reported = [(row["variant"], row["seed"]) for row in rows(Path("out/scores.csv"))]
    assert reported == [("dqn/cartpole", "0"), (f"dqn/cartpole trial {best['trial']}", "0")]
    assert {path.parents[1].name for path in checkpoints("out/search")} == {"seed-1000000"}
    assert research(*command) == 0
    assert checkpoints("out") == first


def test_tune_refuses_unequal_budgets(capsys):
    Path("space.yaml").write_text("model.gamma: [0.5, 0.9]")
    assert research("tune", "dqn/cartpole", "r2d2/memory", "--space", "space.yaml", "--trials", 1) == 2
    assert "different budgets" in capsys.readouterr().err


def placed(machine, count, devices=1, workers=0):
    config = {"trainer": {"devices": devices, "accelerator": "auto"}, "run": {"threads": 1}}
    config["data"] = {"workers": workers, "asynchronous": False}
    running = []
    while len(running) < count and (gpus := machine.place(config, running)) is not None:
        running.append(Job(Group("a", "t", config, [0]), 0, Path(), gpus))
    return [job.gpus for job in running]


def test_jobs_share_the_cores_and_spread_over_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert [len(placed(Machine(cores=8), 99, *need)) for need in ((1, 0), (2, 0), (1, 4), (2, 16))] == [8, 4, 2, 1]
    assert placed(Machine(gpus=2), 9) == [["4"], ["6"]]
    assert placed(Machine(gpus=2, jobs_per_gpu=2), 9) == [["4"], ["6"], ["4"], ["6"]]
    assert placed(Machine(gpus=2, jobs=3), 9) == [["4"], ["6"], ["4"]]
    assert placed(Machine(gpus=2), 9, devices=2) == [["4", "6"]]
