"""Stopping a study that is a real process."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil

ENDLESS = ["ablate", "dqn/cartpole", "--steps", "1e9", "--seeds", "2", "--jobs", "2", "--out", "out"]
TEMPLATE = Path(__file__).parents[2] / "docs" / "slurm.sbatch"


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def training(command, runs, **environment):
    """Give the process once `runs` runs are training. Afterwards, none of its descendants may remain."""
    process = psutil.Popen(command, env=os.environ | environment, start_new_session=True)
    family = [process]
    try:
        tables = lambda: [path for path in Path("out").rglob("episodes.csv") if path.stat().st_size > 100]  # noqa: E731
        wait_for(lambda: len(tables()) == runs or process.poll() is not None)
        family += process.children(recursive=True)
        assert len(family) > runs
        yield process
        wait_for(lambda: all(map(ended, family)))
    finally:
        for each in family:
            if not ended(each):
                each.kill()


def saved_steps():
    summaries = {path.parent: json.loads(path.read_text()) for path in Path("out").rglob("summary.json")}
    assert all((run / "checkpoints" / "last.ckpt").exists() for run in summaries)
    assert {summary["status"] for summary in summaries.values()} == {"interrupted"}
    return {run.name: summary["env_steps"] for run, summary in summaries.items()}


def test_ctrl_c_saves_every_job(capfd):
    with training([sys.executable, "-m", "research", *ENDLESS], runs=2) as study:
        os.killpg(study.pid, signal.SIGINT)
        assert study.wait(120) == 1
    assert [steps > 0 for steps in saved_steps().values()] == [True, True]
    errors = capfd.readouterr().err
    assert "Stopped by SIGINT" in errors and "Traceback" not in errors


def test_sigterm_saves_a_job_of_two_ranks():
    ranks = ["--seeds", "1", "--trainer.devices", "2", "--trainer.accelerator", "cpu"]
    with training([sys.executable, "-m", "research", *ENDLESS, *ranks], runs=1) as study:
        assert any("fit" in child.cmdline() for child in study.children(recursive=True))
        study.terminate()
        assert study.wait(120) == 1
    assert saved_steps()["seed-0"] > 0


def test_a_killed_study_leaves_no_orphan():
    with training([sys.executable, "-m", "research", *ENDLESS], runs=2) as study:
        study.kill()
        assert study.wait(120) == -signal.SIGKILL


def test_the_slurm_template_saves_and_requeues():
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    path = os.pathsep.join([str(Path.cwd()), str(Path(sys.executable).parent), os.environ["PATH"]])
    array = {"SLURM_ARRAY_JOB_ID": "77", "SLURM_ARRAY_TASK_ID": "1"}
    with training(["bash", str(TEMPLATE), *ENDLESS], runs=1, PATH=path, **array) as script:
        script.send_signal(signal.SIGUSR1)
        assert script.wait(120) == 1
    assert saved_steps()["seed-1"] > 0
    assert Path("requeued").read_text() == "requeue 77_1\n"
