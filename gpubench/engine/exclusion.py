"""Who may work while a device is timed. All the jobs of a host share these locks."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from gpubench.engine.lock import holding
from gpubench.model.device import Device

CPU = "cpu"
QUEUE = "cpu-queue"


def sharing_the_cores(stop: threading.Event) -> AbstractContextManager[None]:
    """For work that is not timed on the CPU but would disturb what is, such as compiling."""
    return _on_the_cores(stop, shared=True)


def alone_on(device: Device, stop: threading.Event) -> AbstractContextManager[None]:
    """A card's worker keeps a core busy too: with inputs, references, launches and waiting."""
    if device.physical == CPU:
        return _on_the_cores(stop, shared=False)
    return _on_a_card(device.physical, stop)


@contextmanager
def _on_a_card(physical: str, stop: threading.Event) -> Iterator[None]:
    with holding(physical, stop), sharing_the_cores(stop):
        yield


@contextmanager
def _on_the_cores(stop: threading.Event, *, shared: bool) -> Iterator[None]:
    """Whoever waits holds the queue, so that the other side cannot keep the cores for ever."""
    with ExitStack() as held:
        with holding(QUEUE, stop, shared=shared):
            held.enter_context(holding(CPU, stop, shared=shared))
        yield
