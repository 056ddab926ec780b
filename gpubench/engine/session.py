"""Measuring points one at a time: the journal, the device's lock and a worker that may die."""

import contextlib
import dataclasses
import math
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpubench.applications.catalogue import PACKAGE
from gpubench.backends.runtime import Build
from gpubench.engine import data_files, limits
from gpubench.engine.builders import Builders, pool_size
from gpubench.engine.crew import Crew
from gpubench.engine.journal import Journal
from gpubench.engine.keys import Keys, described, digest
from gpubench.engine.lock import holding
from gpubench.engine.probing import Prober
from gpubench.engine.process import Cancelled, KilledFromOutside, Supervision
from gpubench.measure.link import Task, build_of
from gpubench.measure.phase import Phase
from gpubench.model.application import Outputs
from gpubench.model.hosted import HostedWorkload
from gpubench.model.labels import to_json
from gpubench.model.program import Program
from gpubench.model.protocol import Protocol
from gpubench.model.readings import Readings
from gpubench.model.record import Point, Record
from gpubench.model.status import PointError, Status, blamed_on
from gpubench.model.workload import Workload

# A worker killed this often at one point is being killed for it, most likely for its memory.
ATTEMPTS = 3
# A probe waits for many short solves at once, for about a quarter of this.
BURST_SECONDS = 1.0
# Other failures are cheap to find again, and may have been the machine's: it was out of memory.
LASTING = (Status.WRONG, Status.BUILD_FAILED, Status.CRASHED, Status.TIMEOUT)


class Session:
    """The only way to a device. Use it from one thread, and close it."""

    def __init__(self, journal: Journal | None = None) -> None:
        self.supervision = Supervision()
        self.prober = Prober()
        self._journal = journal
        self._crew = Crew(self.supervision)
        self._builders: Builders | None = None
        self._anticipated: Build | None = None
        self._keys = Keys()
        self._inputs: dict[tuple[Workload, str], str] = {}

    def enrol(self, workload: Workload) -> None:
        """To be called for each workload as it is submitted."""
        if self._journal:
            self._keys.enrol(workload)

    def check_stop(self) -> None:
        if self.supervision.stop.is_set():
            raise Cancelled

    def anticipate(self, point: Point, protocol: Protocol, screening: bool) -> bool:
        """Start building a point that will be measured soon. False if it will be refused."""
        self.check_stop()
        try:
            _, build = prepare(point, protocol)
            task = Task(point.config, build, protocol, screening)
            if self._journal and self._journal.get(self._key(point, task, 0)):
                return True
        except PointError:
            return False
        if point.workload.hosted:  # a program is built by its own worker
            return True
        if self._anticipated is None:
            # The measuring worker does the first build. It opens the device now, since drivers
            # make contexts one at a time and it would queue behind all the builders.
            with (
                contextlib.suppress(PointError),
                holding(point.device.physical, self.supervision.stop),
            ):
                self._crew.worker_for(point, protocol)
        elif self._anticipated != build and point.device not in self._crew.unusable:
            self._builders = self._builders or Builders(point.device, pool_size(point.device))
            self._builders.submit(build, protocol.build_timeout)
        self._anticipated = build
        return True

    def dismiss_builders(self) -> None:
        builders, self._builders, self._anticipated = self._builders, None, None
        if builders:
            builders.close()

    def measure(
        self,
        point: Point,
        protocol: Protocol,
        *,
        screening: bool = False,
        cutoff: float = math.inf,
        turn: int = 0,
    ) -> Record:
        """The point's record, from the journal if it is there. A bad point never raises.

        `turn` tells apart measurements of one point that are each meant to be taken.
        """
        self.check_stop()
        try:
            program, build = prepare(point, protocol)
            task = Task(point.config, build, protocol, screening, cutoff)
            key = self._key(point, task, turn) if self._journal else ""
        except PointError as error:
            return _stamped(Record(status=error.status, message=str(error)), protocol)
        source = sys.intern(program.source)  # thousands of records share one copy
        if self._journal and (record := self._journal.get(key)) and not data_files.edited(record):
            record.source = source
            return record
        before = data_files.states(point) if self._journal else {}
        record, lasting = self._attempt(point, task)
        record.files_read = data_files.left_alone(before)
        record.source, record.source_hash = source, program.source_hash()
        _stamped(record, protocol).build_hash = digest(build)[:16]
        if self._journal and lasting:
            self._journal.put(key, point, record)
        return record

    def probe(
        self,
        point: Point,
        protocol: Protocol,
        record: Record,
        passes: Mapping[str, Sequence[str]],
        report: Callable[[], None],
        *,
        screening: bool = False,
        turn: int = 0,
    ) -> Record:
        """What `measure` gave for the same arguments, with the metrics that `passes` names."""
        if not passes or record.status is not Status.OK:
            return record
        self.check_stop()
        task = Task(point.config, prepare(point, protocol)[1], protocol, screening)

        def read(probe: str, names: list[str]) -> Readings:
            order = (point.device, probe, names, record.time.median)
            return self._request("probe", point, task, *order)

        def advance(share: float) -> None:
            self.prober.advance(share)
            report()

        self.supervision.on_progress = advance
        readings = self.prober.complete(point, record, passes, read)
        if readings == record.readings:
            return record
        record = dataclasses.replace(record, readings=readings)
        if self._journal:
            self._journal.put(self._key(point, task, turn), point, record)
        return record

    def compute(self, point: Point, protocol: Protocol) -> Outputs:
        _, build = prepare(point, protocol)
        return self._request("compute", point, Task(point.config, build, protocol))

    def _attempt(self, point: Point, task: Task) -> tuple[Record, bool]:
        """The outcome, and whether it is the point's own doing rather than the machine's."""
        for _ in range(ATTEMPTS):
            try:
                if self._builders and not task.prebuilt:
                    prebuilt = self._builders.take(task.build, self.supervision.stop)
                    task = dataclasses.replace(task, prebuilt=prebuilt)
                record = self._request("measure", point, task)
            except KilledFromOutside as error:
                message = f"{error} That happened {ATTEMPTS} times: is the host out of memory?"
                record = Record(status=error.status, message=message)
            except PointError as error:
                lasting = point.device not in self._crew.unusable and error.status in LASTING
                return Record(status=error.status, message=str(error)), lasting
            else:
                record.samples = np.asarray(record.samples)
                return record, True
        return record, False

    def _request(self, method: str, point: Point, task: Task, *more: Any) -> Any:
        slack = BURST_SECONDS if method == "probe" else 0
        deadlines = {
            Phase.BUILD: task.protocol.build_timeout,
            Phase.FIRST_LAUNCH: task.protocol.build_timeout,
            Phase.SOLVE: limits.solve_timeout(point, task.protocol) + slack,
        }
        token = point.workload.token
        with holding(point.device.physical, self.supervision.stop):
            worker = self._crew.worker_for(point, task.protocol)
            if token not in self._crew.loaded:
                worker.call(self.supervision, "load", token, point.workload.pickled)
                self._crew.loaded.add(token)
            return worker.call(self.supervision, method, token, task, *more, limits=deadlines)

    def _key(self, point: Point, task: Task, turn: int) -> str:
        """A user's function may read its inputs from anywhere, so a worker is asked to look."""
        workload = point.workload
        if type(workload.app).__module__.startswith(PACKAGE):
            return self._keys.of(point, task, "", turn)
        problem = (workload, to_json(workload.data_parameters(point.config)))
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                if problem not in self._inputs:
                    self._inputs[problem] = self._request("identify_inputs", point, task)
            except KilledFromOutside:
                if not attempts_left:
                    raise
        return self._keys.of(point, task, self._inputs[problem], turn)

    def close(self) -> None:
        self.dismiss_builders()
        self._crew.close()
        self.supervision.references.clear()
        if self._journal:
            self._journal.close()


def prepare(point: Point, protocol: Protocol) -> tuple[Program, Build]:
    """What to compile for a point, or the `PointError` that rules it out."""
    with blamed_on("Working out the launch"):
        if reason := limits.objection(point):
            raise PointError(Status.INVALID, reason)
        if isinstance(point.workload, HostedWorkload):
            return Program(point.workload.source), Build(point.workload.recipe(point.config))
        program = point.workload.app.program(point.config, point.device)
        if program.language not in ("opencl", point.device.backend):
            reason = f"CUDA C++ cannot run on {point.device.name}. Use device='cuda'."
            raise PointError(Status.INVALID, reason)
        return program, build_of(program, protocol)


def _stamped(record: Record, protocol: Protocol) -> Record:
    record.measured_at, record.host = time.time(), platform.node()
    record.protocol = described(protocol)
    return record
