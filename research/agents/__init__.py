"""What agents that learn from their own trajectories share: frozen models, tasks and the log. See docs/agents.md."""
