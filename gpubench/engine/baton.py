"""A lock that is handed on in the order in which it was asked for."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Baton:
    """A plain lock would let a thread that gives it up take it straight back."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._is_held = False
        self._waiting: deque[threading.Event] = deque()

    def take(self) -> None:
        with self._guard:
            if not self._is_held:
                self._is_held = True
                return
            self._waiting.append(turn := threading.Event())
        turn.wait()

    def hand_on(self) -> None:
        with self._guard:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._is_held = False

    def without(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call something that waits, while others have the baton."""
        self.hand_on()
        try:
            return function(*arguments)
        finally:
            self.take()

    def __enter__(self) -> None:
        self.take()

    def __exit__(self, *error: object) -> None:
        self.hand_on()
