# The search behind `tuned PPO`. README.md has the command.
model.learning_rate: {low: 3e-4, high: 1e-2, log: true}
model.gamma: [0.9, 0.95, 0.99]
model.epochs: [10, 20]
data.round_steps: [128, 256, 512]
