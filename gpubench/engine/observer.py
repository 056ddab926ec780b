"""Solving points once more, untimed, in a worker whose use of files and variables is logged.

The workers that time points are never observed, so a journal costs their samples nothing.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpubench.core.errors import Killed, PointError, Status
from gpubench.core.parameters import to_json
from gpubench.core.protocol import Protocol
from gpubench.core.record import Record
from gpubench.engine import dependencies
from gpubench.engine.dependencies import Step, Usage, Verdict
from gpubench.engine.environment import WorkerSettings
from gpubench.engine.locks import TemporaryFolder
from gpubench.engine.pool import SharedCache
from gpubench.engine.supervisor import Supervisor, Unusable
from gpubench.measure.runner import Task
from gpubench.workloads.base import Point, Workload

# The driver then caches the observed build apart, and the timed one takes as long as it would have.
OBSERVED_BUILD = "-DGPUBENCH_OBSERVED"
OUT_OF_MEMORY = (Status.LAUNCH_FAILED, Status.INVALID, Status.CRASHED)


class Outcome(NamedTuple):
    """How an untimed solve ended. With no reference, it has digests of the outputs that repeat."""

    status: Status
    outputs: dict[str, str]


class Observation(NamedTuple):
    """A point rests on the steps of `run` up to `number`. `step` is that one, if it is new."""

    run: str
    number: int
    step: Step | None
    outcome: Outcome | None


class ObservingSupervisor(Supervisor):
    """A supervisor that answers a journal's requests too. Without those it starts nothing more."""

    def __init__(self, stop: threading.Event, cache: SharedCache) -> None:
        super().__init__(stop, cache)
        self._observed = _ObservedWorkers(stop, self)

    def request(
        self,
        method: str,
        point: Point,
        task: Task,
        *more: Any,
        on_progress: Callable[[float], None] | None = None,
    ) -> Any:
        if method in ("observe", "solve_again", "identify_inputs", "judge"):
            return getattr(self, f"_{method}")(point, task, *more)
        return super().request(method, point, task, *more, on_progress=on_progress)

    def _observe(self, point: Point, task: Task) -> Observation:
        """It comes before the measurement, so as to see what the workload then keeps in files."""
        is_needed = point.workload.observation_key(point.config, task.build) is not None
        outcome = self._solve_again(point, task, 2, True) if is_needed else None
        usage = self._observed.usage(point.workload)
        step = usage.step(was_observed=is_needed)
        return Observation(usage.run, usage.steps - 1, step, outcome)

    def _solve_again(self, point: Point, task: Task, times: int, is_observed: bool) -> Outcome:
        """`times` is as for a worker's `solve`."""
        try:
            if not is_observed:
                return Outcome(Status.OK, super().request("solve", point, task, times))
            task = self._for_observed_worker(point, task)
            return Outcome(Status.OK, self._observed.request("solve", point, task, times))
        except Unusable:
            raise
        except PointError as error:
            return Outcome(Status.PENDING if isinstance(error, Killed) else error.status, {})

    def _for_observed_worker(self, point: Point, task: Task) -> Task:
        build = task.build
        if not point.workload.needs_driver:
            self._await_builds(point)
            return task
        if not build.includes_files and (prebuilt := self._prebuilt(point, task, keep=True)):
            return dataclasses.replace(task, prebuilt=prebuilt)
        apart = dataclasses.replace(build, options=(*build.options, OBSERVED_BUILD))
        return dataclasses.replace(task, build=apart)

    def _identify_inputs(self, point: Point, task: Task) -> str:
        with contextlib.suppress(PointError):
            return self._observed.request("identify_inputs", point, task)
        return super().request("identify_inputs", point, task)

    def _judge(
        self, point: Point, task: Task, steps: Sequence[Step], is_same_host: bool
    ) -> list[Verdict]:
        return dependencies.judge(steps, is_same_host=is_same_host)

    def measure(self, point: Point, task: Task) -> tuple[Record, bool]:
        """A point must not fail for the memory that the observed workers hold."""
        record, lasting = super().measure(point, task)
        may_lack_room = record.status in OUT_OF_MEMORY and not lasting
        if may_lack_room and self._observed.solved == to_json(point.config):
            self._observed.close_workers()
            return super().measure(point, task)
        return record, lasting

    def release(self) -> None:
        super().release()
        self._observed.release()

    def close(self) -> None:
        self._observed.close()
        super().close()


class _ObservedWorkers(Supervisor):
    """Each workload has workers of its own, which add to one log. Builds are the `owner`'s too."""

    def __init__(self, stop: threading.Event, owner: Supervisor) -> None:
        super().__init__(stop, SharedCache())
        self._owner, self._preparing_on_gpu = owner, owner._preparing_on_gpu
        self._logs: TemporaryFolder | None = None
        self._usages: dict[str, Usage] = {}
        self._token = ""
        self.solved = ""  # the configuration of the last request, if that went well

    def usage(self, workload: Workload) -> Usage:
        self._logs = self._logs or TemporaryFolder("observed")
        if workload.token not in self._usages:
            self._usages[workload.token] = Usage(self._logs.path / workload.token)
        return self._usages[workload.token]

    def request(self, method: str, point: Point, *arguments: Any, **options: Any) -> Any:
        if point.workload.token != self._token:  # each must be seen to make what they share
            self._cache.clear()
        self._token, self.solved = point.workload.token, ""
        point = dataclasses.replace(point, repeat=0)
        try:
            reply = super().request(method, point, *arguments, **options)
        finally:
            self._settle()
        self.solved = to_json(point.config) if method == "solve" else ""
        return reply

    def _settle(self) -> None:
        """A point is timed next, which must have the cores to itself."""
        with contextlib.suppress(PointError):
            worker = self._worker
            if worker and worker.alive and not worker.call("comes_to_rest", stop=self._stop):
                worker.close()

    def _settings(self, point: Point, protocol: Protocol) -> WorkerSettings:
        log = self.usage(point.workload).log
        return dataclasses.replace(self._owner._settings(point, protocol), log=str(log))

    def close_workers(self) -> None:
        self.solved = ""
        super().close()

    def close(self) -> None:
        self.close_workers()
        if self._logs:
            self._logs.close()
