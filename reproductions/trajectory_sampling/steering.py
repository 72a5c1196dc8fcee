"""A family of tasks with demonstrations, in which what is learned on one task says little about another.

A point must reach the origin. Its controls are turned by an angle that depends on the task and on where it is.
"""

import numpy as np

EPISODES = (1800, 150, 40, 10)  # demonstrations of each task
TASKS = len(EPISODES)
SPEED, GOAL_RADIUS, MAX_STEPS = 0.05, 0.06, 30
NOISE = 0.1  # in the demonstrator's actions


def starts(count, generator):
    """Positions are complex numbers. Far starts give long episodes, which is what the curriculum goes by."""
    return generator.uniform(0.2, 1, count) * np.exp(2j * np.pi * generator.random(count))


def turn(positions, tasks):
    direction = np.exp(2j * np.pi * tasks / TASKS)
    return direction * np.exp(2j * (positions * direction).real)


def observe(positions, tasks):
    """The position, and the task as one-hot."""
    return np.column_stack([positions.real, positions.imag, np.eye(TASKS)[tasks]]).astype(np.float32)


def play(policy, tasks, generator):
    """An episode for each of `tasks`, at once: observations [T + 1, N, ...], actions [T, N, 2], arrivals [T, N]."""
    positions = starts(len(tasks), generator)
    observations, actions, arrived = [observe(positions, tasks)], [], []
    for _ in range(MAX_STEPS):
        actions.append(np.clip(policy(observations[-1]), -1, 1).astype(np.float32))
        positions = positions + SPEED * turn(positions, tasks) * (actions[-1] @ np.array([1, 1j]))
        observations.append(observe(positions, tasks))
        arrived.append(abs(positions) < GOAL_RADIUS)
    return np.stack(observations), np.stack(actions), np.stack(arrived)


def success_rates(policy, episodes_per_task, seed):
    tasks = np.repeat(np.arange(TASKS), episodes_per_task)
    *_, arrived = play(policy, tasks, np.random.default_rng(seed))
    return arrived.any(0).reshape(TASKS, -1).mean(1)


def demonstrations(counts, seed):
    tasks, generator = np.repeat(np.arange(TASKS), counts), np.random.default_rng(seed)

    def demonstrator(observations):
        positions = observations[:, :2] @ np.array([1, 1j])
        wanted = -0.9 * positions / abs(positions) / turn(positions, tasks)
        return np.column_stack([wanted.real, wanted.imag]) + generator.normal(0, NOISE, (len(tasks), 2))

    observations, actions, arrived = play(demonstrator, tasks, generator)
    for episode, task in enumerate(tasks):
        steps = arrived[:, episode].argmax() + 1 if arrived[:, episode].any() else MAX_STEPS
        yield {
            "observations": observations[: steps + 1, episode],
            "actions": actions[:steps, episode],
            "rewards": arrived[:steps, episode].astype(float),
            "terminations": arrived[:steps, episode],
            "task": int(task),
        }
