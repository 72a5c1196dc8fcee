"""Which code may be recorded once and replayed, which freezes whatever it decides in Python."""

from collections.abc import Iterable

TRUSTED_PACKAGES = ("research.", "torch.nn.modules.", "lightning.")


def may_freeze(parts: Iterable[object]) -> bool:
    """Not if any of `parts` is of a user's class, or is a module with a hook."""
    return all(
        type(each).__module__.startswith(TRUSTED_PACKAGES)
        and not (getattr(each, "_forward_hooks", None) or getattr(each, "_forward_pre_hooks", None))
        for each in parts
    )
