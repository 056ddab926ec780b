"""Single solves of one configuration."""

import time
from dataclasses import dataclass
from typing import Any

from gpubench.backends.runtime import Runtime
from gpubench.backends.timeline import Timeline
from gpubench.measure.context import SolveContext
from gpubench.measure.harness import Harness
from gpubench.measure.link import Link
from gpubench.measure.phase import Phase
from gpubench.measure.workspace import Slot, Workspace
from gpubench.model.application import Application, Inputs, Outputs
from gpubench.model.arguments import InOut, Out
from gpubench.model.parameter import Config
from gpubench.model.status import PointError, Status, blamed_on


@dataclass
class Station:
    """A worker's open device, with everything that outlives a point."""

    runtime: Runtime
    link: Link
    harness: Harness
    workspace: Workspace


@dataclass
class Solve:
    """One solve's times. `outputs` are still on the device; `fault` says why to disbelieve it."""

    timeline: Timeline
    span: float
    host_time: float
    outputs: Outputs
    fault: str | None


class Solver:
    def __init__(
        self, station: Station, app: Application, module: Any, config: Config, inputs: Inputs
    ) -> None:
        self.station = station
        self._app = app
        with blamed_on("Making the buffers"):
            station.workspace.bind(app.buffers(config, inputs))
        slots = station.workspace.slots
        self._declared = {n: s for n, s in slots.items() if isinstance(s.buffer, Out | InOut)}
        self.context = SolveContext(station.runtime, station.link, module, slots, config, inputs)

    def solve(self, *, cold: bool = False, restore: bool = True) -> Solve:
        station, context = self.station, self.context
        if restore:
            station.workspace.restore()
        if cold:
            station.harness.evict_caches()
        station.runtime.finish()
        station.link.enter(Phase.SOLVE)
        compiled_before, started = context.compile_time, time.perf_counter()
        try:
            with blamed_on("The solve", Status.LAUNCH_FAILED):
                outputs = self._app.solve(context)
        except PointError as error:
            if not error.tainted:
                station.runtime.collect()  # or the next point would be charged these launches
            raise
        timeline = station.runtime.collect()
        elapsed = time.perf_counter() - started
        if not timeline.launches:
            raise PointError(Status.LAUNCH_FAILED, "The solve launched no kernel.")
        compiling = context.compile_time - compiled_before
        return Solve(
            timeline,
            span=max(timeline.time, timeline.span - compiling),
            host_time=elapsed - compiling,
            outputs=self._declared if outputs is None else outputs,
            fault=timeline.fault(elapsed),
        )

    def download(self, solve: Solve) -> Outputs:
        self.station.link.enter(Phase.HOST)
        return {n: v.read() if isinstance(v, Slot) else v for n, v in solve.outputs.items()}

    def finish(self, downloaded: Outputs) -> Outputs:
        with blamed_on("Converting the outputs", Status.WRONG):
            return self._app.finish(self.context.config, self.context.inputs, dict(downloaded))
