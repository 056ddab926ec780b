"""The gradients that PyTorch leaves on tensors, which would add up from one call to the next."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpubench.core.arrays import reachable

# The name of an argument's gradient, as an output, ends in this.
GRADIENT = ".grad"


class Gradients:
    """Those of the leaves among and behind some arrays.

    One that a backward pass reaches starts every call as None. Any other, such as an optimiser's
    step reads, starts as it was.
    """

    def __init__(self, arrays: Iterable[Any]) -> None:
        self._initial = [(leaf, leaf.grad) for leaf in _leaves(arrays)]
        self._reached: set[int] = set()
        self.are_changed_by_calls = False

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        """Note which leaves a call reaches. That takes time, so nothing may be timed."""

        def watch(leaf: Any) -> Any:
            def reach(gradient: Any) -> None:
                if id(leaf) not in self._reached:
                    self._reached.add(id(leaf))
                    leaf.grad = None

            return leaf.register_hook(reach)

        hooks = [watch(leaf) for leaf, _ in self._initial if leaf.requires_grad]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()
        self.are_changed_by_calls |= any(leaf.grad is not start for leaf, start in self._starts())

    def _starts(self) -> Iterator[tuple[Any, Any]]:
        return ((leaf, None if id(leaf) in self._reached else was) for leaf, was in self._initial)

    def reset(self) -> None:
        for leaf, start in self._starts():
            leaf.grad = start

    def start_over(self) -> None:
        self._reached, self.are_changed_by_calls = set(), False
        self.reset()

    def of(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """What the last call left: a tensor's gradient, or a list for a module or a container."""
        found = {}
        for name, value in arguments.items() if self._reached else ():
            leaves = (each for each in reachable(value) if id(each) in self._reached)
            if left := [leaf.grad for leaf in leaves if leaf.grad is not None]:
                found[name + GRADIENT] = left[0] if id(value) in self._reached else left
        return found


def _leaves(arrays: Iterable[Any]) -> list[Any]:
    tensors = [each for each in arrays if getattr(each, "requires_grad", False)]
    leaves = {id(each): each for each in tensors if each.is_leaf}
    waiting, seen = [each.grad_fn for each in tensors], {None}
    while waiting:
        if (step := waiting.pop()) not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
            if hasattr(step, "variable"):
                leaves[id(step.variable)] = step.variable
    return list(leaves.values())
