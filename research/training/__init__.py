"""The engine: what joins a method, a sampler and a source under Lightning, and what makes that a run."""
