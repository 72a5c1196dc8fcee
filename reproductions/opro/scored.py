"""GSM8K, scored by the same endpoint that optimises."""

from research.agents.backends import endpoint_in_environment
from research.agents.problems import Instructions


def gsm8k(max_new_tokens, seed, dataset, validation, scorer=None):
    """`scorer` names a local model in place of the endpoint's."""
    return Instructions(
        "research.agents.scores.last_number",
        *((scorer, None) if scorer else endpoint_in_environment()),
        template="Q: {prompt}\nA: {instruction}",
        train_problems=261,
        max_new_tokens=max_new_tokens,
        seed=seed,
        dataset=dataset,
        validation=validation,
    )
