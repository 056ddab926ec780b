"""The client's side of a Dask worker: tasks that are tied to it, its loss, and its supervisors."""

import contextlib
import queue
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from gpubench.cluster import service
from gpubench.cluster.files import DataFiles
from gpubench.cluster.service import RemotePoint, Reply
from gpubench.core.cores import variables_with
from gpubench.core.errors import Cancelled, PointError
from gpubench.core.record import Record
from gpubench.engine.environment import CLIENTS_PREFIXES
from gpubench.engine.executor import Lost, Unfit
from gpubench.engine.supervisor import Unusable
from gpubench.measure.runner import Task
from gpubench.workloads import pickling
from gpubench.workloads.base import SAME_FILES, Point, Workload

POLL_SECONDS = 0.1
# Ahead of whatever else the cluster has queued, since a device is idle meanwhile.
PRIORITY = 100


@dataclass
class SentWorkloads:
    """The workloads that one host has been sent, as futures. Its workers pass them on."""

    futures: dict[str, Any] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Connection:
    """One job's use of one Dask worker, by any number of threads. Once `is_lost`, it stays so."""

    def __init__(
        self, client: Any, address: str, sent: SentWorkloads, stop: threading.Event
    ) -> None:
        self.address, self.stop = address, stop
        self.is_lost = False
        self._client, self._sent = client, sent
        self._job = uuid.uuid4().hex
        self._settings = cloudpickle.dumps(dict(variables_with(CLIENTS_PREFIXES)))
        self._lease: Any = None
        self._loaded: set[str] = set()
        self._loading = threading.Lock()

    def load(self, workload: Workload) -> None:
        with self._loading:
            if workload.token in self._loaded:
                return
            if self._lease is None:
                self._lease = self._submit(service.open_service, self._settings)
                self._await(self._lease.result)
            with self._sent.lock:
                pickled = self._sent.futures.get(workload.token)
                if pickled is None or pickled.status not in ("pending", "finished"):
                    pickled = self._await(lambda: self._scatter(workload.pickled))
                    self._sent.futures[workload.token] = pickled
            self.call("load", workload.token, workload.files_digest(), pickled=pickled)
            self._loaded.add(workload.token)

    def _scatter(self, content: bytes) -> Any:
        return self._client.scatter([content], workers=[self.address], hash=False)[0]

    def call(self, method: str, *arguments: Any, pickled: Any = None) -> Any:
        """A method of its `Service`. Each task is asked for one result, so none counts twice."""
        request = pickling.dumps((method, arguments))
        future = self._submit(service.serve, request, *([] if pickled is None else [pickled]))
        try:
            kind, content = cloudpickle.loads(self._await(future.result))
        finally:
            future.release()
        if kind is Reply.GONE:
            raise self._loss(was_at_work=True)
        if kind is Reply.UNFIT:
            raise Unfit(content)
        if kind is not Reply.DONE:
            raise (Unusable if kind is Reply.UNUSABLE else PointError)(*content)
        return content

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._check(was_at_work=False)
        try:
            return self._client.submit(
                *(function, self._job, *arguments),
                key=f"gpubench-{uuid.uuid4().hex}",
                workers=[self.address],
                allow_other_workers=False,
                priority=PRIORITY,
            )
        except Exception as error:  # the client is closed, which the cluster's watch will report
            raise self._loss(was_at_work=False) from error

    def _await(self, blocking: Callable[[], Any]) -> Any:
        """Dask would wait for ever for a worker that has gone, and knows nothing of Stop."""
        outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

        def wait() -> None:
            try:
                outcome.put((blocking(), None))
            except BaseException as error:
                outcome.put((None, error))

        threading.Thread(target=wait, name="gpubench dask", daemon=True).start()
        while True:
            with contextlib.suppress(queue.Empty):
                result, error = outcome.get(timeout=POLL_SECONDS)
                break
            self._check(was_at_work=True)
        if error is None:
            return result
        raise self._explained(error) from error

    def _explained(self, error: BaseException) -> Lost:
        if any(isinstance(each, ImportError) for each in (error, error.__cause__)):
            return Unfit(f"Dask could not pass on a task ({error}). Its scheduler needs gpubench.")
        return self._loss(was_at_work=True)

    def _check(self, *, was_at_work: bool) -> None:
        if self.stop.is_set():
            raise Cancelled
        if self.is_lost:
            raise self._loss(was_at_work=was_at_work)

    def _loss(self, *, was_at_work: bool) -> Lost:
        self.close()
        return Lost(f"The Dask worker at {self.address} was lost.", was_at_work=was_at_work)

    def close(self) -> None:
        """The worker then ends whatever it is doing for this job."""
        self.is_lost, lease, self._lease = True, self._lease, None
        if lease is not None:
            lease.release()


class RemoteSupervisor:
    """The proxy of a `Supervisor`. Builds to start go with the next request, to save trips."""

    def __init__(self, connection: Connection, physical: str) -> None:
        self._connection, self._physical = connection, physical
        self._ahead: list[tuple[Point, Task, int]] = []
        self._is_building = self._is_at_work = False

    def compile_ahead(self, point: Point, task: Task, cards: int) -> None:
        self._ahead.append((point, task, cards))

    def stop_compiling(self) -> None:
        self._ahead.clear()
        if self._is_building:
            self._is_building = False
            self._connection.call("supervise", self._physical, (), "stop_compiling")

    def measure(self, point: Point, task: Task) -> tuple[Record, bool]:
        files = DataFiles(point)
        record, lasting, given = self.request("measure", point, task)
        for path, digest in files.left_alone().items():
            if given.get(path) not in (digest, ""):
                raise Unfit(f"It lacks {path}, or has another. {SAME_FILES}")
        return record, lasting

    def request(
        self,
        method: str,
        point: Point,
        task: Task,
        *more: Any,
        on_progress: Callable[[float], None] | None = None,
    ) -> Any:
        ahead, self._ahead = self._ahead, []
        for workload in {point.workload, *(each.workload for each, _, _ in ahead)}:
            self._connection.load(workload)
        self._is_building, self._is_at_work = self._is_building or bool(ahead), True
        builds = [(RemotePoint.of(each, its_task), cards) for each, its_task, cards in ahead]
        sent = RemotePoint.of(point, task)
        return self._connection.call("supervise", self._physical, builds, method, sent, *more)

    def release(self) -> None:
        self._ahead.clear()
        if self._is_at_work:
            self._is_building = self._is_at_work = False
            self._connection.call("supervise", self._physical, (), "release")

    def close(self) -> None:
        with contextlib.suppress(Lost, Cancelled):
            self.release()
