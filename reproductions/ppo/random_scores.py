"""Prints the mean return of uniformly random actions, which expected.csv and references.csv record."""

import gymnasium

EPISODES = {"CartPole-v1": 1000, "HalfCheetah-v5": 30, "Swimmer-v5": 30} | dict.fromkeys(
    ["Hopper-v5", "InvertedDoublePendulum-v5", "InvertedPendulum-v5", "Reacher-v5", "Walker2d-v5"], 100
)


def random_score(env_id, episodes):
    env, total = gymnasium.make(env_id), 0.0
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(episodes):
        env.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += reward
    return total / episodes


if __name__ == "__main__":
    for env_id, episodes in EPISODES.items():
        print(f"{env_id}: {random_score(env_id, episodes):.1f} over {episodes} episodes")
