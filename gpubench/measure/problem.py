"""One problem's inputs and reference, shared by all its configurations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.measure.comparison import POISONS, verify
from gpubench.measure.link import build_of
from gpubench.measure.phase import Phase
from gpubench.measure.solver import Solve, Solver, Station
from gpubench.measure.workspace import Slot
from gpubench.model.application import Application, Inputs, Outputs
from gpubench.model.arguments import Buffer, InOut, Out
from gpubench.model.fingerprint import fingerprint
from gpubench.model.parameter import Config
from gpubench.model.protocol import Protocol
from gpubench.model.status import PointError, Status, blamed_on
from gpubench.model.workload import Workload

# Verified outputs stay on the device only while the buffers take less than this share of it.
ROOM_FOR_COPIES = 0.2


class Problem:
    def __init__(self, station: Station, workload: Workload, config: Config, seed: int) -> None:
        self._station = station
        self._workload = workload
        self._parameters = workload.problem_of(config)
        station.link.enter(Phase.HOST)
        with blamed_on("Making the inputs"):
            self.inputs: Inputs = workload.inputs(config, seed)
        for value in self.inputs.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False  # every configuration must see the same values
        self.inputs_hash = fingerprint(self.inputs)[:16]
        self._reference = self._recalled_reference()
        self.check = "none"
        self.outputs: Outputs = {}
        self._passed_with: Any = None
        self._copies: dict[str, tuple[Slot, Any]] = {}

    def _recalled_reference(self) -> Mapping[str, Any]:
        """Computed once, however many workers come and go. The inputs are part of the key because
        a user's function may draw other ones each time.
        """
        link = self._station.link
        key = fingerprint((self._workload.token, self._parameters, self.inputs_hash))
        if (reference := link.recall(key)) is None:
            with blamed_on("The reference"):
                reference = self._compute_reference()
                link.remember(key, reference)
        return reference

    def _compute_reference(self) -> Mapping[str, Any]:
        other = self._workload.reference_kernel()
        if other is None:
            return self._workload.app.reference(self._parameters, self.inputs)
        try:
            outputs = self._solve_with(other.app, self._shared_with(other))
        except PointError as error:
            message = f"The reference kernel failed. {error}"
            raise PointError(Status.INVALID, message, tainted=error.tainted) from error
        names = [name for name, value in self.inputs.items() if isinstance(value, Out | InOut)]
        return dict(zip(names, outputs.values(), strict=True))

    def _shared_with(self, other: Workload) -> Inputs:
        """The reference kernel's arguments, holding our arrays wherever they correspond."""
        theirs = other.inputs(self._parameters, seed=0)
        if not theirs:
            return self.inputs
        ours = (value for value in self.inputs.values() if isinstance(value, Buffer))
        names = (name for name, value in theirs.items() if isinstance(value, Buffer))
        pairs = list(zip(names, ours, strict=False))
        alike = all(_form(theirs[name]) == _form(buffer) for name, buffer in pairs)
        return theirs | dict(pairs) if alike else theirs

    def _solve_with(self, app: Application, inputs: Inputs) -> Outputs:
        station = self._station
        program = app.program(self._parameters, station.runtime.device)
        station.link.enter(Phase.BUILD)
        module = station.runtime.build(build_of(program, Protocol()))
        solver = Solver(station, app, module, self._parameters, inputs)
        station.workspace.poison(POISONS[0])
        outputs = solver.download(solver.solve())
        station.workspace.inspect()
        return outputs

    def verify(self, outputs: Outputs, config: Config) -> None:
        """Raise unless the outputs are right. Those that passed before pass without arithmetic."""
        with blamed_on("Checking the outputs"):
            tolerances = self._workload.tolerances(config)
            if self._same_tolerances(tolerances) and _identical(outputs, self.outputs):
                return
            initial = {n: v.array for n, v in self.inputs.items() if isinstance(v, InOut)}
            self.check = verify(outputs, self._reference, *tolerances, initial)
        self.outputs, self._passed_with, self._copies = outputs, tolerances, {}

    def _same_tolerances(self, tolerances: tuple[Any, Any]) -> bool:
        return bool(self._passed_with) and all(map(np.array_equal, tolerances, self._passed_with))

    def keep_on_device(self, solve: Solve) -> None:
        """Copy outputs that have just passed, so that equal ones need not be downloaded."""
        station = self._station
        as_downloaded = type(self._workload.app).finish is Application.finish
        has_room = station.workspace.footprint < ROOM_FOR_COPIES * station.runtime.device.memory
        if as_downloaded and has_room and all(type(v) is Slot for v in solve.outputs.values()):
            self._copies = {name: (slot, slot.duplicate()) for name, slot in solve.outputs.items()}

    def passed_before(self, solve: Solve, config: Config) -> bool:
        """Whether the outputs on the device equal, bit for bit, some that have passed."""
        copies = self._copies
        if not copies or copies.keys() != solve.outputs.keys():
            return False
        if any(solve.outputs[name] is not slot for name, (slot, _) in copies.items()):
            return False
        with blamed_on("Checking the outputs"):
            if not self._same_tolerances(self._workload.tolerances(config)):
                return False
        pairs = [(slot.memory, twin, slot.allocated) for slot, twin in copies.values()]
        return not any(self._station.harness.differ(pairs))


def inputs_identity(workload: Workload, config: Config, seed: int) -> str:
    """A digest of a problem's inputs; of their shapes alone, if they are drawn anew each time."""
    with blamed_on("Making the inputs"):
        first = fingerprint(workload.inputs(config, seed))
        inputs = workload.inputs(config, seed)
        if fingerprint(inputs) == first:
            return first
        arrays = (each.array if isinstance(each, Buffer) else each for each in inputs.values())
        return repr([(getattr(a, "shape", None), getattr(a, "dtype", None)) for a in arrays])


def _form(buffer: Buffer) -> tuple[Any, ...]:
    return type(buffer), buffer.array.shape, buffer.array.dtype


def _identical(a: Outputs, b: Outputs) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)
