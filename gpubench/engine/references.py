"""Inputs and references that all of a job's workers on one host share."""

import threading
from typing import Any

from gpubench.engine.process import Cancelled, Supervision

POLL_SECONDS = 0.1


class References:
    """Each is made once: whoever asks while another worker is making it waits.

    Otherwise two devices that start together would each draw their own random inputs.
    """

    def __init__(self, stop: threading.Event) -> None:
        self.stop = stop
        self._kept = Supervision()
        self._changed = threading.Condition()
        self._claims: dict[int, str] = {}  # by thread, since each supervises one worker

    def recall(self, key: str) -> bytes | None:
        """None leaves it to the caller to make."""
        self.give_up()  # one that waits holds no claim, so two never wait for each other
        with self._changed:
            while key in self._claims.values():
                if self.stop.is_set():
                    raise Cancelled
                self._changed.wait(POLL_SECONDS)
            if (found := self._kept.references.get(key)) is None:
                self._claims[threading.get_ident()] = key
            return found

    def remember(self, key: str, pickled: bytes) -> None:
        with self._changed:
            self._kept.remember(key, pickled)
        self.give_up()

    def give_up(self) -> None:
        """This thread's worker is no longer making anything."""
        if threading.get_ident() in self._claims:
            with self._changed:
                del self._claims[threading.get_ident()]
                self._changed.notify_all()

    def clear(self) -> None:
        self._kept = Supervision()


class _Recalling(dict[str, bytes]):
    def __init__(self, shared: References) -> None:
        self._shared = shared

    def get(self, key: str, default: Any = None) -> Any:
        return self._shared.recall(key) or default


class SharedSupervision(Supervision):
    """One device's, with the references of its whole host."""

    def __init__(self, shared: References) -> None:
        super().__init__(shared.stop, _Recalling(shared))
        self._shared = shared

    def remember(self, key: str, pickled: bytes) -> None:
        self._shared.remember(key, pickled)
