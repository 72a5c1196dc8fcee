"""A legged robot that follows velocity commands, on batched MuJoCo. docs/locomotion.md describes it."""
