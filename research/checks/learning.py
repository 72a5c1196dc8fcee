"""Does it learn at all?"""

import sys
import time

from lightning import Trainer

from research.checks import language
from research.checks.subject import Failed, Skipped, Subject
from research.engine.rounds import RoundCallback, Rounds
from research.envs import EnvConfig
from research.methods import PreferenceMethod
from research.runs.evaluation import evaluate, means

SOLVED = 0.85  # of a possible 1; no policy that ignores the cue passes 0.5
LEAST_GAIN_NATS = 0.1
EPISODES = 64
FIRST_LOOK_UPDATES = 40


class _Examiner(RoundCallback):
    """Scores the evaluation policy ever more rarely. It must pass twice running, so that luck does not count."""

    def __init__(self, env: EnvConfig, seconds: float) -> None:
        self.env, self.deadline = env, time.process_time() + seconds
        self.score, self.passes, self.updates, self.next_look = 0.0, 0, 0, FIRST_LOOK_UPDATES
        self.out_of_time = False

    @property
    def solved(self) -> bool:
        return self.passes >= 2

    def on_round_end(self, trainer: Trainer, rounds: Rounds) -> None:
        self.updates, self.out_of_time = rounds.counters.updates, time.process_time() > self.deadline
        if self.updates >= self.next_look or rounds.finished or self.out_of_time:
            episodes = evaluate(rounds.method.policy(explore=False), self.env, EPISODES, self.updates)
            self.score = means(episodes)["return"]
            self.passes = self.passes + 1 + rounds.finished if self.score >= SOLVED else 0
            self.next_look = self.updates + max(FIRST_LOOK_UPDATES // 2, self.updates // 5)
        trainer.should_stop |= self.solved or self.out_of_time


def _attempt(subject: Subject, delayed: bool) -> _Examiner:
    changes = subject.probe("answers", delayed=delayed)
    examiner = _Examiner(EnvConfig(**changes["data.env"]), subject.seconds)
    subject.train(changes, updates=sys.maxsize, callbacks=[examiner])
    return examiner


def _prefers_chosen_answers(subject: Subject) -> str:
    if subject.reference.method.data_columns:
        raise Skipped("The probe's pairs lack the columns that this method reads.")
    changes = language.stand_in_model(subject.config, subject.scratch) | language.stand_in_data()
    trial = subject.train(changes | {"model.warmup_updates": 0}, updates=language.PROBE_UPDATES)
    assert isinstance(trial.method, PreferenceMethod)
    gains = language.gains(trial.method)
    share = (gains > 0).float().mean().item()
    outcome = f"{share:.0%} of a probe's pairs, by {gains.mean():.2f} nats on average, in {trial.updates} updates"
    if share < SOLVED or gains.mean() < LEAST_GAIN_NATS:
        raise Failed(f"The chosen answer gained on only {outcome}. Look at the loss's sign: the chosen comes first.")
    return f"The chosen answer gained on {outcome}."


def learns_a_probe_task(subject: Subject) -> str:
    if isinstance(subject.reference.method, PreferenceMethod):
        return _prefers_chosen_answers(subject)
    delayed = _attempt(subject, delayed=True)
    outcome = f"{delayed.score:.2f} of 1 after {delayed.updates:,} updates"
    if delayed.solved:
        how = "as the demonstrations do" if subject.imitates else "and is rewarded one step later"
        return f"It scored {outcome}, where it must name a cue {how}."
    if delayed.out_of_time:
        raise Skipped(f"Undecided: it had scored {outcome} when its {subject.seconds:g} s ran out. Raise --seconds.")
    if subject.imitates:
        raise Failed(
            f"It scored {outcome}, though every demonstration answered its cue rightly. Look at the learning rate, "
            "and the rows' alignment: the action taken at row t is in row t + 1."
        )
    immediate = _attempt(subject, delayed=False)
    if immediate.solved:
        raise Failed(
            f"It learns from an immediate reward, but scored {outcome} when the reward came one step later. "
            "Value does not flow back in time: look at the discount, the bootstrap, and whether targets are refreshed."
        )
    raise Failed(
        f"It scored {immediate.score:.2f} of 1 after {immediate.updates:,} updates, though the right answer to a cue "
        "was paid at once. Look at the loss's sign, the learning rate, exploration, and the rows' alignment: "
        "the action taken at row t, and its reward, are in row t + 1."
    )
