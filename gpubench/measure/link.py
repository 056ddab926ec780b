"""What passes between a worker and its supervisor."""

import math
import time
from dataclasses import dataclass
from enum import StrEnum
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from gpubench.backends.runtime import Build
from gpubench.model.parameter import Config
from gpubench.model.protocol import Protocol

# A worker renews a solve's deadline at most this often, so as not to disturb what it times.
HEARTBEAT_SECONDS = 0.1


class Phase(StrEnum):
    """What a worker is doing, which sets its deadline and names the culprit of a crash."""

    START = "opening the device"
    BUILD = "building"
    FIRST_LAUNCH = "compiling or starting the kernel"
    SOLVE = "running"
    HOST = "preparing or checking data"


@dataclass(frozen=True)
class Task:
    """One point for a worker.

    `screening` is for a search's many trials: no pass for transfers, and outputs are compared on
    the device where they can be. Sampling stops early above `cutoff` seconds.
    """

    config: Config
    build: Build
    protocol: Protocol
    screening: bool = False
    cutoff: float = math.inf
    prebuilt: tuple[bytes | None, float] | None = None  # a binary, and the seconds it took


class Link:
    """The worker's end of the pipe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._phase: Phase | None = None
        self._announced = 0.0

    def send(self, kind: str, content: Any = None) -> None:
        self._phase = None
        self._connection.send_bytes(cloudpickle.dumps((kind, content)))

    def receive(self) -> Any:
        return cloudpickle.loads(self._connection.recv_bytes())

    def enter(self, phase: Phase) -> None:
        now = time.monotonic()
        if phase is not self._phase or now - self._announced > HEARTBEAT_SECONDS:
            self.send("phase", phase.value)
            self._phase, self._announced = phase, now

    def switch(self, phase: Phase) -> None:
        """Change phase within one solve. Unlike `enter`, this renews no deadline."""
        self.send("switch", phase.value)

    def recall(self, key: str) -> Any:
        """What any worker of this job had the supervisor remember, or None."""
        self.send("recall", key)
        stored = self.receive()
        return stored and cloudpickle.loads(stored)

    def remember(self, key: str, value: Any) -> None:
        self.send("remember", (key, cloudpickle.dumps(value)))
