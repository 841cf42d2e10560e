"""The callback through which slow work reports its progress."""

from collections.abc import Callable

# Called with what is being done and the share of the whole job, 0..1, that is finished.
Progress = Callable[[str, float], None]


def silent(_step: str, _share_done: float) -> None:
    """Report nothing."""
