"""Descriptors that a forked child must not keep.

Locks and lifelines end with the last process that holds them, and a notebook's `multiprocessing`
pool can outlive the notebook.
"""

import os

_descriptors: set[int] = set()


def withhold(descriptor: int) -> None:
    _descriptors.add(descriptor)


def forget(descriptor: int) -> None:
    """Call it before closing, since the number will be used again."""
    _descriptors.discard(descriptor)


def _let_go() -> None:
    """They are replaced, not closed, because objects in the child still know their numbers."""
    nothing = os.open(os.devnull, os.O_RDWR)
    while _descriptors:
        os.dup2(nothing, _descriptors.pop(), inheritable=False)
    os.close(nothing)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_let_go)
