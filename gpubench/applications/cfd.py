"""A finite-volume solver for the 3-D Euler equations on a tetrahedral mesh.

A state is (variable, cell), with density, three components of momentum and total energy.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.readers.meshes import FACES, FAR_FIELD, WALL, Mesh, checked_mesh
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, InOut, Out, Scratch
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

MOST_CELLS = 1 << 27  # the 12 components of their normals need 32-bit indices
MOST_ITERATIONS = 2000  # by then the bound on rounding errors is over 1% of the state
DISTURBANCE = 0.1
# In one stage. A division or a square root counts as one.
OPERATIONS = {"cell": 28, "inner face": 73, "far face": 49, "wall": 6}
TIME_STEP_OPERATIONS = 3
# For one cell in one iteration.
BYTES_READ, BYTES_WRITTEN = 304, 64
BYTES_HELD = 132
UPDATES_PER_CORE_SECOND = 2e6  # measured roughly, for estimates only

VARIABLES = 5
GAMMA = 1.4
MACH = 1.2
SMOOTHING = 0.2
COURANT = 0.5
STAGE_WEIGHTS = (1 / 4, 1 / 3, 1 / 2)
# Roundings that count on the way to one term of a flux, with division and sqrt good to 3 ulp.
FLUX_ERROR = 16 * 2.0**-24
CELLS_AT_A_TIME = 4096  # keeps the temporaries in the cache

# A cube is cut into six tetrahedra: one for each order of the axes in a walk between far corners.
WALKS = list(itertools.permutations(range(3)))
JITTER = 0.1  # of a cube's side; too little to turn a cell inside out
BUMP = 0.04  # of the domain's length
# Cells are shuffled within runs of this many. As in a renumbered real mesh, neighbours are then
# near in memory, but at no fixed distance.
RUN = 128


class Cfd(Tuned):
    name = "cfd"
    dwarf = "unstructured grids"
    description = "3-D Euler equations by finite volumes"
    input_names = ("mesh", "state")
    parameters = (
        Parameter("n", "cells", maximum=MOST_CELLS),
        Parameter("iterations", "time steps of three stages", default=1, maximum=MOST_ITERATIONS),
        Parameter("group_size", "work-items in a group", tuning=True, values=(32, 64, 128, 256)),
    )
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("group_size",), "tuned": ("group_size",)}
    presets = {
        "tiny": {"n": 128},
        "small": {"n": 1284},
        "medium": {"n": 45056},
        "large": {"n": 193474},
        "huge": {"n": 1 << 21},
    }
    metrics = (
        Metric(
            "update_rate",
            "update/s",
            "update rate",
            lambda n, iterations, time: n * iterations / time,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """Every cell is disturbed: in a uniform flow nearly all fluxes would cancel."""
        disturbance = rng.uniform(-DISTURBANCE, DISTURBANCE, (VARIABLES, problem.n))
        state = _free_stream(disturbance).astype(np.float32)
        return {"mesh": _random_mesh(problem.n, rng), "state": state}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        inputs: Inputs = {}
        if "state" in given:
            inputs["state"] = _read_state(given["state"])
            n = inputs["state"].shape[1]
        if "mesh" in given:
            inputs["mesh"] = _read_mesh(given["mesh"])
            n = len(inputs["mesh"].volumes)
        if "state" in given and inputs["state"].shape[1] != n:
            raise GpubenchError(
                f"The state has {inputs['state'].shape[1]:,} cells, but the mesh has {n:,}. Give "
                "a state for each cell, or leave it out."
            )
        return inputs, {"n": n}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """An absolute tolerance far below one step's change, so that the update is checked."""
        state = _advance(inputs["mesh"], inputs["state"], problem.iterations)
        bound = _rounding_bound(inputs["mesh"], state, problem.iterations)
        atol = np.repeat(bound.astype(np.float32), problem.n)
        return {"state": Expected(state, rtol=0, atol=atol)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        neighbours, n = inputs["mesh"].neighbours, problem.n
        amounts = {
            "cell": n,
            "inner face": np.count_nonzero(neighbours >= 0),
            "far face": np.count_nonzero(neighbours == FAR_FIELD),
            "wall": np.count_nonzero(neighbours == WALL),
        }
        stage = sum(OPERATIONS[kind] * int(amount) for kind, amount in amounts.items())
        step = len(STAGE_WEIGHTS) * stage + TIME_STEP_OPERATIONS * n
        return Counts(*(problem.iterations * c for c in (step, BYTES_READ * n, BYTES_WRITTEN * n)))

    def footprint(self, config: Config) -> int:
        has_fourth_state = config.variant == "tuned" and config.iterations > 1
        return (BYTES_HELD + 4 * VARIABLES * has_fourth_state) * config.n

    def core_seconds(self, config: Config) -> float:
        return config.n * config.iterations / UPDATES_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        size = min(128 if device.kind == "gpu" else 64, device.max_group_size)
        return shipped(self, config, device, {"group_size": size})

    def objection(self, config: Config, device: Device) -> str | None:
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        constants = {
            "GAMMA": GAMMA,
            "MACH": MACH,
            "SMOOTHING": SMOOTHING,
            "COURANT": COURANT,
        }
        defines = {name: f"{value}f" for name, value in constants.items()}
        file = "cfd/tuned.cl" if config.variant == "tuned" else "cfd/baseline.cl"
        return Program(kernel_source(file), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        state = inputs["state"]
        states: dict[str, Buffer] = {"state": InOut(state)}
        between = ["first", "second"]
        if config.variant == "tuned":
            states = {"initial": In(state), "state": Out(np.empty_like(state))}
            between = between if config.iterations > 1 else ["second"]
        return {
            **{name: In(array) for name, array in inputs["mesh"]._asdict().items()},
            **states,
            **{name: Scratch(np.empty_like(state)) for name in between},
            "factors": Scratch(np.empty(config.n, np.float32)),
        }

    def solve(self, ctx: Context) -> None:
        if ctx.config.variant == "tuned":
            _solve_in_three_passes(ctx)
            return
        n, group, b = ctx.config.n, ctx.config.group_size, ctx.buffers
        fixed = (b.neighbours, b.normals, b.factors, b.state)
        route = (b.state, b.first, b.second, b.state)
        for _ in range(ctx.config.iterations):
            ctx.launch("step_factors", n, group, b.volumes, b.state, b.factors, n)
            for k, weight in enumerate(STAGE_WEIGHTS):
                ctx.launch("stage", n, group, *fixed, route[k], route[k + 1], weight, n)


def _solve_in_three_passes(ctx: Context) -> None:
    n, group, b = ctx.config.n, ctx.config.group_size, ctx.buffers
    fixed = (b.neighbours, b.normals, b.factors)
    for iteration in range(ctx.config.iterations):
        start, first = (b.state, b.first) if iteration else (b.initial, b.state)
        route = (start, first, b.second, b.state)
        for k, weight in enumerate(STAGE_WEIGHTS):
            kernel, extra = ("later_stage", start) if k else ("first_stage", b.volumes)
            backwards = (iteration + k) % 2
            ctx.launch(kernel, n, group, *fixed, extra, *route[k : k + 2], weight, n, backwards)


def _read_mesh(value: Any) -> Mesh:
    from gpubench.applications.readers.matrices import read_mesh

    if is_path(value):
        return read_mesh(value)
    if not isinstance(value, Mapping) or set(value) != set(Mesh._fields):
        raise GpubenchError(
            "mesh must be the path of a file in OpenDwarfs' format, or a dict of the arrays "
            f"{', '.join(Mesh._fields)}."
        )
    return checked_mesh(**value)


def _read_state(value: Any) -> np.ndarray:
    state = read_array("state", value, np.float32, ndim=2)
    origin = value if is_path(value) else "The state"
    if len(state) != VARIABLES:
        raise GpubenchError(
            f"{origin} has shape {state.shape}. It needs 5 rows (density, three components of "
            "momentum and total energy) and a column for each cell."
        )
    if (cells := _unphysical(state)).size:
        raise GpubenchError(
            f"{origin} has no positive density and pressure in cell {cells[0]:,}. Its last row is "
            "the total energy per volume, which must exceed the kinetic energy."
        )
    return state


# Random meshes.


def _random_mesh(n: int, rng: np.random.Generator) -> Mesh:
    """The first n cells of a block of distorted unit cubes, over a wall with a bump.

    Every other exposed face is far field.
    """
    side = max(1, round((n / len(WALKS)) ** (1 / 3)))
    shape = (-(-n // (len(WALKS) * side**2)), side, side)
    points = _points(shape, rng)
    volumes = np.empty((*shape, len(WALKS)), np.float32)
    neighbours = np.empty((FACES, *volumes.shape), np.int32)
    normals = np.empty((FACES, 3, *volumes.shape), np.float32)
    for index, walk in enumerate(WALKS):
        volumes[..., index], normals[..., index] = _geometry(points, walk)
        neighbours[..., index] = _neighbours(shape, walk)

    old = np.argsort(np.arange(n) // RUN + rng.random(n))
    # Cells that were cut off become far field, and the two negative marks index themselves.
    new = np.concatenate([np.full(volumes.size, FAR_FIELD), [FAR_FIELD, WALL]]).astype(np.int32)
    new[old] = np.arange(n)
    return Mesh(
        volumes.ravel()[old],
        new[neighbours.reshape(FACES, -1).take(old, axis=-1)],
        normals.reshape(FACES, 3, -1).take(old, axis=-1),
    )


def _points(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The cubes' corners, as (axis, x, y, z)."""
    points = np.indices([side + 1 for side in shape], np.float64)
    points += rng.uniform(-JITTER, JITTER, points.shape)
    points[2] += BUMP * shape[0] * np.sin(np.pi * points[0] / shape[0]) ** 2
    return points


def _geometry(points: np.ndarray, walk: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The volume and normals of one tetrahedron in each cube. Face k is opposite corner k."""
    window = [slice(None, -1)] * 3
    origin, edges = points[:, *window], []
    for axis in walk:
        window[axis] = slice(1, None)
        edges.append(points[:, *window] - origin)
    crossed = np.stack([np.cross(edges[k - 2], edges[k - 1], axis=0) for k in range(3)])
    determinant = (edges[0] * crossed[0]).sum(axis=0)
    normals = crossed * (-0.5 * np.sign(determinant))
    return np.abs(determinant) / 6, np.concatenate([-normals.sum(axis=0)[None], normals])


def _neighbours(shape: tuple[int, ...], walk: tuple[int, ...]) -> np.ndarray:
    """Faces 1 and 2 lie inside the cube; 0 leads to the next cube, and 3 to the one before."""
    a, b, c = walk
    first = len(WALKS) * np.arange(np.prod(shape)).reshape(shape)
    ahead = np.roll(first, -1, axis=a) + WALKS.index((b, c, a))
    behind = np.roll(first, 1, axis=c) + WALKS.index((c, a, b))
    ahead.swapaxes(0, a)[-1] = FAR_FIELD
    behind.swapaxes(0, c)[0] = WALL if c == 2 else FAR_FIELD
    return np.stack([ahead, first + WALKS.index((b, a, c)), first + WALKS.index((a, c, b)), behind])


# The reference, in float64.


def _conserved(density: np.ndarray, velocity: np.ndarray, pressure: np.ndarray) -> np.ndarray:
    energy = pressure / (GAMMA - 1) + density * (velocity**2).sum(axis=0) / 2
    return np.vstack([density, density * velocity, energy])


def _pressure(state: np.ndarray) -> np.ndarray:
    return (GAMMA - 1) * (state[4] - (state[1:4] ** 2).sum(axis=0) / (2 * state[0]))


def _free_stream(disturbance: np.ndarray) -> np.ndarray:
    """Flow along x with a speed of sound of 1, and (density, velocity, pressure) disturbed."""
    velocity = np.array([[MACH], [0], [0]]) + disturbance[1:4]
    return _conserved(GAMMA * (1 + disturbance[0]), velocity, 1 + disturbance[4])


FAR_STATE = _free_stream(np.zeros((VARIABLES, 1)))


def _unphysical(state: np.ndarray) -> np.ndarray:
    """The cells whose density or pressure is not above 0."""
    with np.errstate(all="ignore"):
        return np.flatnonzero(~((state[0] > 0) & (_pressure(state) > 0)))


def _advance(mesh: Mesh, state: np.ndarray, iterations: int) -> np.ndarray:
    """The state after this many Runge-Kutta steps, each cell with its own time step."""
    state = state.astype(np.float64)
    for iteration in range(iterations):
        start = state
        factors = COURANT / (np.sqrt(mesh.volumes, dtype=np.float64) * _wave_speed(start))
        for weight in STAGE_WEIGHTS:
            state = start - weight * factors * _outflow(mesh, state)
            if (cells := _unphysical(state)).size:
                raise GpubenchError(
                    f"The flow breaks down in iteration {iteration + 1:,}: cell {cells[0]:,} loses "
                    "its density or pressure. Check that normals point outward, scale the mesh "
                    "down, start from a smoother state, or lower `iterations`."
                )
    return state


def _rounding_bound(mesh: Mesh, state: np.ndarray, iterations: int) -> np.ndarray:
    """How far float32 arithmetic may move each variable, for a stable flow that ends in `state`.

    A stage adds fluxes of up to `gain` times a variable's scale, and passes the error of the stage
    before on with the same gain.
    """
    surfaces = np.sqrt(np.square(mesh.normals).sum(axis=1)).sum(axis=0)
    gain = max(STAGE_WEIGHTS) * COURANT * float((surfaces / np.sqrt(mesh.volumes)).max())
    state = np.hstack([state, FAR_STATE])
    momentum = (state[0] * _wave_speed(state)).max()
    scales = np.array([state[0].max(), *[momentum] * 3, (state[4] + _pressure(state)).max()])
    return iterations * FLUX_ERROR * (1 + gain) ** 2 * scales


def _wave_speed(state: np.ndarray) -> np.ndarray:
    speed = np.sqrt((state[1:4] ** 2).sum(axis=0)) / state[0]
    return speed + np.sqrt(GAMMA * _pressure(state) / state[0])


def _outflow(mesh: Mesh, state: np.ndarray) -> np.ndarray:
    """The net flux out of each cell."""
    # Two more cells at the end are what the negative marks for boundaries index.
    padded = np.hstack([state, FAR_STATE, FAR_STATE])
    table = np.vstack([padded, _pressure(padded), _wave_speed(padded)])
    cells, total = table[:, :FAR_FIELD], np.zeros_like(state)
    for first in range(0, state.shape[1], CELLS_AT_A_TIME):
        part = slice(first, first + CELLS_AT_A_TIME)
        for neighbours, normals in zip(mesh.neighbours, mesh.normals, strict=True):
            others, normal = neighbours[part], normals[:, part].astype(np.float64)
            total[:, part] += _face_flux(cells[:, part], table.take(others, axis=1), others, normal)
    return total


def _face_flux(
    inside: np.ndarray, outside: np.ndarray, neighbours: np.ndarray, normal: np.ndarray
) -> np.ndarray:
    """`inside` and `outside` are states with two more rows: pressure and wave speed."""
    area = np.sqrt((normal**2).sum(axis=0))
    damping = SMOOTHING * area * (inside[6] + outside[6]) * (neighbours >= 0)
    flux = (_flux(inside, normal) + _flux(outside, normal) + damping * (inside - outside)[:5]) / 2
    walls = np.flatnonzero(neighbours == WALL)
    flux[:, walls] = 0
    flux[1:4, walls] = inside[5, walls] * normal[:, walls]
    return flux


def _flux(side: np.ndarray, normal: np.ndarray) -> np.ndarray:
    swept = (side[1:4] * normal).sum(axis=0) / side[0]
    flux = side[:5] * swept
    flux[1:4] += side[5] * normal
    flux[4] += side[5] * swept
    return flux
