"""The electrostatic potential on a molecule's surface, by analytic Poisson-Boltzmann."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpubench.applications.readers.molecules import read_molecule, read_surface
from gpubench.applications.support.error_bounds import UNIT_ROUNDOFF
from gpubench.applications.support.tiling import GROUP_SIZE, VECTOR_WIDTHS, group_size_objection
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

ALPHA = 0.571412
COULOMB = 332.0637  # kcal angstrom / (mol e^2)
KAPPA_PER_ROOT_MOLAR = 0.316  # per angstrom
ION_EXCLUSION = 2.0  # angstroms
ATOMS_PER_CUBIC_ANGSTROM = 0.1
NEAREST_VERTEX = 0.01  # angstroms from an atom's centre
ROUNDINGS_PER_TERM = 16
REFERENCE_PAIRS = 100_000_000  # about a second's worth
FEWEST_CHECKED = 64
BATCH_PAIRS = 1 << 17
PAIRS_PER_CORE_SECOND = {"baseline": 3e8, "tuned": 2e9}

# See tuned_gpu.cl. These were the fastest on an H100.
OWNERS = 16
UNROLL = 2
LAG = 8
TILE = 1024


class Gem(Tuned):
    name = "gem"
    dwarf = "n-body methods"
    description = "electrostatic potential on a molecule's surface"
    input_names = ("molecule", "surface")
    parameters = (
        Parameter("atoms", "atoms in the molecule", maximum=1 << 26),
        Parameter("vertices", "points on its surface", maximum=1 << 30),
        Parameter("salt", "in mol/l", default=0.0, kind=float, minimum=0, maximum=10),
        Parameter("dielectric_inside", "of the molecule", default=1.0, kind=float, maximum=1e4),
        Parameter("dielectric_outside", "of the solvent", default=80.0, kind=float, maximum=1e4),
        Parameter(
            "offset",
            "angstroms from a vertex, along its normal, at which the potential is taken",
            default=0.0,
            kind=float,
            minimum=0,
            maximum=ION_EXCLUSION,
        ),
        GROUP_SIZE,
        Parameter(
            "vertices_per_item",
            "vertices that share a work-item's read of an atom",
            default=1,
            tuning=True,
            values=VECTOR_WIDTHS,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("group_size",), "tuned": ("group_size", "vertices_per_item")}
    presets = {
        "tiny": {"atoms": 81, "vertices": 1082},
        "small": {"atoms": 2806, "vertices": 7194},
        "medium": {"atoms": 25_086, "vertices": 262_144},
        "large": {"atoms": 15_740, "vertices": 1_200_000},
        "huge": {"atoms": 65_536, "vertices": 2_097_152},
    }
    metrics = (
        Metric(
            "interaction_rate",
            "interaction/s",
            "interaction rate",
            lambda atoms, vertices, time: atoms * vertices / time,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """An ellipsoid as dense as a protein, and a surface an atom's radius around it."""
        n = problem.atoms
        axes = np.cbrt(n / ATOMS_PER_CUBIC_ANGSTROM * 3 / (4 * np.pi)) * np.array([1.25, 1, 0.8])
        centres = _unit(rng.normal(size=(n, 3))) * np.cbrt(rng.random((n, 1))) * axes
        charges, radii = rng.normal(-0.01, 0.35, n), rng.uniform(1.2, 1.9, n)
        directions = _unit(rng.normal(size=(problem.vertices, 3)))
        normals = _unit(directions / axes)
        return _inputs(
            np.column_stack([centres, charges, radii]).astype(np.float32),
            np.hstack([directions * axes + 1.5 * normals, normals], dtype=np.float32),
        )

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        from scipy.spatial import KDTree

        if "molecule" not in given:
            raise GpubenchError("gem needs the input `molecule` that the surface belongs to.")
        molecule = read_molecule("molecule", given["molecule"])
        surface = read_surface("surface", _surface_source(given))
        origin = given["molecule"] if is_path(given["molecule"]) else "The molecule"
        if molecule[:, 4].min() < 0 or not molecule[:, 4].any():
            raise GpubenchError(
                f"{origin} has a radius of {molecule[:, 4].min():g}. None may be negative and "
                "some must be positive: check that the charge comes before the radius."
            )
        gaps, _ = KDTree(molecule[:, :3]).query(surface[:, :3], distance_upper_bound=NEAREST_VERTEX)
        if np.isfinite(gaps).any():
            raise GpubenchError(
                f"{origin} has an atom at vertex {gaps.argmin()}, where the potential is infinite. "
                "Check that the surface belongs to it."
            )
        sizes = {"atoms": len(molecule), "vertices": len(surface)}
        return _inputs(molecule, surface), sizes

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        chosen = _checked_vertices(problem)
        molecule, radius = inputs["molecule"].astype(float), inputs["radius"]
        surface, size = inputs["surface"][chosen].astype(float), BATCH_PAIRS // problem.atoms + 1
        batches = (surface[first : first + size] for first in range(0, len(chosen), size))
        values, errors = np.hstack([_potential(problem, molecule, radius, b) for b in batches])
        sampled = len(chosen) < problem.vertices
        return {
            "potential": Expected(
                values, of=lambda o: o["potential"][chosen], sampled=sampled, rtol=0, atol=errors
            ),
            "the number of finite potentials": Expected(
                problem.vertices, of=lambda o: np.isfinite(o["potential"]).sum()
            ),
        }

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        per_pair = 24 if problem.salt else 11
        per_vertex = 24 if problem.salt or problem.offset else 12
        read = 16 * problem.atoms + per_vertex * problem.vertices
        return Counts(per_pair * problem.atoms * problem.vertices, read, 4 * problem.vertices)

    def footprint(self, config: Config) -> int:
        return 16 * config.atoms + 28 * config.vertices

    def core_seconds(self, config: Config) -> float:
        pairs = config.atoms * config.vertices * (2 if config.salt else 1)
        return pairs / PAIRS_PER_CORE_SECOND[config.variant]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return shipped(self, config, device, {"group_size": 64 if device.kind == "cpu" else 128})

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        return {"share": problem.vertices / device.compute_units}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.vertices_per_item not in VECTOR_WIDTHS:
            return (
                f"vertices_per_item={config.vertices_per_item} is no width of a vector: "
                "give 1, 2, 4, 8 or 16."
            )
        return group_size_objection(config.group_size, device)

    def program(self, config: Config, device: Device) -> Program:
        if config.variant == "tuned":
            return _tuned_program(config, device)
        return Program(kernel_source("gem/baseline.cl"), {"SALT": config.salt > 0})

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        return {
            "atoms": In(inputs["molecule"][:, :4]),
            "surface": In(inputs["surface"]),
            "potential": Out(np.empty(config.vertices, np.float32)),
        }

    def solve(self, ctx: Context) -> None:
        config, b = ctx.config, ctx.buffers
        beta, kappa, radius = _beta(config), _kappa(config), ctx.inputs["radius"]
        screened = 1 / (radius + config.offset) - kappa / (1 + kappa * (radius + ION_EXCLUSION))
        background = ALPHA * (1 - beta) / (1 + ALPHA) * screened
        scale = COULOMB * (1 + ALPHA) / (config.dielectric_outside * (1 + ALPHA * beta))
        arguments = (b.atoms, b.surface, b.potential, config.atoms, config.vertices)
        constants = (config.offset, ION_EXCLUSION, kappa, background, scale)
        items = _tuned_items(config, ctx.device) if config.variant == "tuned" else config.vertices
        ctx.launch("sum_potential", items, config.group_size, *arguments, *constants)


def _electrostatic_radius(molecule: np.ndarray) -> float:
    """The radius of the ball with the same determinant of inertia, atoms weighing their volume."""
    centres, radii = molecule[:, :3].astype(float), molecule[:, 4].astype(float)
    shares = radii**3 / (radii**3).sum()
    centres -= shares @ centres
    moments = centres.T * shares @ centres
    inertia = (np.trace(moments) + 2 / 5 * shares @ radii**2) * np.eye(3) - moments
    return math.sqrt(5 / 2) * float(np.linalg.det(inertia)) ** (1 / 6)


def _inputs(molecule: np.ndarray, surface: np.ndarray) -> Inputs:
    return {"molecule": molecule, "surface": surface, "radius": _electrostatic_radius(molecule)}


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _beta(problem: Config) -> float:
    return problem.dielectric_inside / problem.dielectric_outside


def _kappa(problem: Config) -> float:
    return KAPPA_PER_ROOT_MOLAR * math.sqrt(problem.salt)


def _surface_source(given: Mapping[str, Any]) -> Any:
    if "surface" in given:
        return given["surface"]
    if is_path(given["molecule"]):
        beside = Path(given["molecule"]).expanduser().with_suffix(".vert")
        if beside.exists():
            return beside
    raise GpubenchError(
        "gem needs the molecule's surface too: give the input `surface`, or put MSMS's .vert file "
        "beside the .pqr file, under the same name."
    )


def _checked_vertices(problem: Config) -> np.ndarray:
    affordable = max(FEWEST_CHECKED, REFERENCE_PAIRS // problem.atoms)
    if affordable >= problem.vertices:
        return np.arange(problem.vertices)
    # An even spread could fall on the same few work-items of every group.
    drawn = np.random.default_rng(0).integers(0, problem.vertices, affordable)
    return np.union1d(drawn, [0, problem.vertices - 1])


def _potential(
    problem: Config, molecule: np.ndarray, radius: float, surface: np.ndarray
) -> np.ndarray:
    """Two rows: the potential at these vertices, and how far float32 may be from it."""
    from scipy.spatial.distance import cdist

    beta, kappa = _beta(problem), _kappa(problem)
    near, far = 1 + ALPHA, ALPHA * (1 - beta)
    charges, sizes = molecule[:, 3], np.abs(molecule[:, 3])
    points = surface[:, :3] + problem.offset * surface[:, 3:]
    inverse = 1 / cdist(points, molecule[:, :3])
    total = near * (inverse @ charges) - far * charges.sum() / (radius + problem.offset)
    magnitude = near * (inverse @ sizes) + abs(far) * sizes.sum() / radius
    # How fast the sum changes with a point that had to be computed, and so was rounded.
    slope = inverse**2 @ sizes if problem.offset else np.zeros(len(surface))
    if kappa:
        boundary = surface[:, :3] + ION_EXCLUSION * surface[:, 3:]
        screening = kappa / (1 + kappa * cdist(boundary, molecule[:, :3]))
        total -= near * (screening @ charges)
        total += far * charges.sum() * kappa / (1 + kappa * (radius + ION_EXCLUSION))
        magnitude += near * (screening @ sizes)
        slope += screening**2 @ sizes
    # The additions' errors walk at random; this is six standard deviations if no terms cancel.
    roundings = ROUNDINGS_PER_TERM + 2 * math.sqrt(problem.atoms)
    reach = np.linalg.norm(points, axis=1) + 2 * ION_EXCLUSION
    error = UNIT_ROUNDOFF * (roundings * magnitude + near * reach * slope)
    return np.stack([total, error]) * COULOMB / (problem.dielectric_outside * (1 + ALPHA * beta))


def _tuned_program(config: Config, device: Device) -> Program:
    salt, vertices = config.salt > 0, config.vertices_per_item
    if device.kind == "cpu":
        source = kernel_source("support/vectors.cl", "gem/tuned_cpu.cl")
        return Program(source, {"SALT": salt, "VECTOR_WIDTH": vertices})
    defines = {
        "SALT": salt,
        "GROUP_SIZE": config.group_size,
        "VERTICES": vertices,
        "OWNERS": min(OWNERS, config.group_size),
        "UNROLL": UNROLL,
        "LAG": min(LAG, vertices),
        "TILE": TILE,
    }
    # A root that must allow for denormal numbers takes three more instructions.
    return Program(kernel_source("gem/tuned_gpu.cl"), defines, ["-cl-denorms-are-zero"])


def _tuned_items(config: Config, device: Device) -> int:
    owners = config.group_size if device.kind == "cpu" else min(OWNERS, config.group_size)
    return -(-config.vertices // (owners * config.vertices_per_item)) * config.group_size
