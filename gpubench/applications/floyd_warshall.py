"""All-pairs shortest paths by blocked Floyd-Warshall, as a ladder of variants."""

import contextlib
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.support.tuned import is_hopper, shipped
from gpubench.core.buffers import Buffer, InOut
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

SOURCES = {
    "per_tile": "global_memory",
    "baseline": "global_memory",
    "trimmed": "global_memory",
    "local": "local_memory",
    "conflict_free": "local_memory",
    "streams": "local_memory",
    "graph": "local_memory",
    "tuned": "register_tiles",
}
# The rungs that launch each phase in four parts, with the feature that each needs.
IN_PARTS = {"streams": "streams", "graph": "graphs"}
DTYPES = {32: np.uint32, 64: np.uint64}
NO_PATH = {32: 2**31 - 1, 64: 2**63 - 1}
LARGEST_EXACT = 2**53  # distances are returned as float64, which has an infinity
HEAVIEST_EDGE = 20
DEEPEST = 16  # pivots staged at a time
STAGED_BYTES = 4096  # of pivot rows at a time; local memory holds four times this
# Edges and heap steps that the reference may spend, about two seconds' worth.
REFERENCE_WORK = 150_000_000
FEWEST_SOURCES = 16
# Measured roughly, for estimates only.
UPDATES_PER_CORE_SECOND = {"tuned": 1e10}
SLOW_UPDATES_PER_CORE_SECOND = 5e8
LAUNCH_SECONDS = 2e-5


class FloydWarshall(Tuned):
    name = "floyd_warshall"
    dwarf = "dynamic programming"
    description = "all-pairs shortest paths"
    variants = tuple(SOURCES)
    knobs = dict.fromkeys(SOURCES, ("block",)) | {"tuned": ("block", "simd")}
    input_names = ("graph",)
    parameters = (
        Parameter("n", "nodes", maximum=1 << 24),
        Parameter("degree", "edges from each node of a generated graph", default=8, minimum=0),
        Parameter("bits", "width of a distance", default=32, minimum=32, maximum=64),
        Parameter("block", "side of a tile", tuning=True, values=(8, 16, 32, 64, 128), maximum=256),
        Parameter(
            "simd",
            "tuned: a work-item with vectors for each tile, not a work-group",
            tuning=True,
            kind=bool,
            values=(False, True),
        ),
    )
    presets = {
        "tiny": {"n": 80},
        "small": {"n": 240},
        "medium": {"n": 1200},
        "large": {"n": 3072},
        "huge": {"n": 8192},
    }
    metrics = (
        Metric(
            "update_rate",
            "update/s",
            "update rate",
            lambda n, time: n**3 / time,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """Sparse and directed, so that paths are long and a transposed index shows."""
        import scipy.sparse

        n = problem.n
        cells = np.unique(rng.integers(0, n * n, n * min(problem.degree, n)))
        weights = rng.integers(1, HEAVIEST_EDGE + 1, cells.size).astype(np.float64)
        ends = (part.astype(np.int32) for part in np.divmod(cells, n))
        return {"graph": scipy.sparse.csr_array((weights, tuple(ends)), shape=(n, n))}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        from gpubench.applications.readers.matrices import read_sparse

        graph = read_sparse("graph", given["graph"])
        origin = given["graph"] if is_path(given["graph"]) else "The graph"
        n = graph.shape[0]
        if graph.shape != (n, n):
            raise GpubenchError(f"{origin} must be square, not of shape {graph.shape}.")
        graph = _without_infinite_edges(graph)
        if (unfit := ~(graph.data >= 0) | (graph.data != np.floor(graph.data))).any():
            raise GpubenchError(
                f"{origin} has an edge of weight {graph.data[unfit][0]:g}. Weights must be "
                "non-negative integers: scale and round them."
            )
        # A shortest path leaves each node at most once.
        longest = sum(map(int, graph.max(axis=1).data))
        if longest >= LARGEST_EXACT:
            raise GpubenchError(
                f"{origin} could have a distance of {longest:.3g}, which would overflow the limit "
                f"of 2**53. Scale its weights down."
            )
        sizes = {"n": n, "degree": round(graph.nnz / n)}
        return {"graph": graph}, sizes | ({"bits": 64} if longest >= NO_PATH[32] else {})

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """Dijkstra from every node or, where that is too slow, from and to a spread of them."""
        from scipy.sparse.csgraph import dijkstra

        graph, n = inputs["graph"], problem.n
        affordable = max(FEWEST_SOURCES, REFERENCE_WORK // (graph.nnz + n * n.bit_length()))
        if affordable >= n:
            return {"distances": Expected(dijkstra(graph), rtol=0)}
        nodes = np.linspace(0, n - 1, affordable // 2).astype(int)
        rows, columns = dijkstra(graph, indices=nodes), dijkstra(graph.T.tocsr(), indices=nodes).T
        return {
            "sampled rows": Expected(
                rows, of=lambda o: o["distances"][nodes], sampled=True, rtol=0
            ),
            "sampled columns": Expected(
                columns, of=lambda o: o["distances"][:, nodes], sampled=True, rtol=0
            ),
        }

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        matrix_bytes = self.footprint(problem)
        return Counts(2 * problem.n**3, matrix_bytes, matrix_bytes)

    def footprint(self, config: Config) -> int:
        return config.n**2 * config.bits // 8

    def core_seconds(self, config: Config) -> float:
        rate = UPDATES_PER_CORE_SECOND.get(config.variant, SLOW_UPDATES_PER_CORE_SECOND)
        launches = (config.n / config.block) ** 3 if config.variant == "per_tile" else 0
        return config.n**3 / rate + launches * LAUNCH_SECONDS

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return shipped(self, config, device, {"block": 16, "simd": False})

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        return {"share": problem.n**2 / device.compute_units, "type": f"uint{problem.bits}"}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.bits not in DTYPES:
            return f"bits={config.bits} cannot be used: give 32 or 64."
        if config.variant in IN_PARTS and IN_PARTS[config.variant] not in device.features:
            return f"The {config.variant} variant needs CUDA. Use device='cuda'."
        if config.variant == "tuned" and config.block % 4:
            return f"The tuned variant needs a block that is a multiple of 4, not {config.block}."
        return group_objection((_side(config),) * 2, device)

    def program(self, config: Config, device: Device) -> Program:
        is_simd = config.variant == "tuned" and config.simd
        name = "vector_tiles" if is_simd else SOURCES[config.variant]
        scalar = "uint" if config.bits == 32 else "ulong"
        defines = {"BLOCK": config.block, "DIST": scalar, config.variant.upper(): 1}
        if config.variant in IN_PARTS:
            defines |= {"CONFLICT_FREE": 1, "IN_PARTS": 1}
        options = []
        if is_simd:
            lanes = math.gcd(config.block, 16)
            defines |= {"LANES": lanes, "DISTV": f"{scalar}{lanes}"}
        elif config.variant == "tuned":
            is_register_bound = config.bits == 32 and _quads(config) == 2
            defines |= {"DIST4": f"{scalar}4", "QUADS": _quads(config), "DEPTH": _depth(config)}
            defines["SPLIT_ADDS"] = is_register_bound and is_hopper(device)
            if is_register_bound and "ptx" in device.features:
                options = ["-cl-nv-maxrregcount=128"]  # so that two groups share a multiprocessor
        source = kernel_source("floyd_warshall/common.cl", f"floyd_warshall/{name}.cl")
        return Program(source, defines, options)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        edges = inputs["graph"].tocoo()
        padded = _tiles(config) * config.block
        distances = np.full((padded, padded), NO_PATH[config.bits], DTYPES[config.bits])
        distances[edges.row, edges.col] = edges.data
        np.fill_diagonal(distances, 0)
        return {"distances": InOut(distances)}

    def solve(self, ctx: Context) -> None:
        with ctx.graph() if ctx.config.variant == "graph" else contextlib.nullcontext():
            self._launch_rounds(ctx)

    def _launch_rounds(self, ctx: Context) -> None:
        tiles, side, variant = _tiles(ctx.config), _side(ctx.config), ctx.config.variant
        matrix = (ctx.buffers.distances, tiles * ctx.config.block)

        def launch(kernel: str, across: int, down: int, *args: int) -> None:
            ctx.launch(kernel, (across * side, down * side), (side, side), *matrix, *args)

        bulk_closes_pivots = variant == "tuned" and not ctx.config.simd
        for pivot in range(tiles):
            if pivot == 0 or not bulk_closes_pivots:
                launch("diagonal", 1, 1, pivot)
            if variant == "per_tile":
                others = [tile for tile in range(tiles) if tile != pivot]
                for other in others:
                    launch("cross_phase", 1, 1, pivot, pivot, other)
                    launch("cross_phase", 1, 1, pivot, other, pivot)
                for row, column in itertools.product(others, others):
                    launch("bulk", 1, 1, pivot, row, column)
            elif variant == "baseline":
                launch("cross_phase", tiles, tiles, pivot)
                launch("bulk", tiles, tiles, pivot)
            elif variant in IN_PARTS:
                for kernel, parts in _parts(pivot, tiles).items():
                    with ctx.together():
                        for rows, columns in parts:
                            launch(kernel, len(columns), len(rows), pivot, rows[0], columns[0])
            elif tiles > 1:
                launch("cross_phase", tiles - 1, 2, pivot)
                launch("bulk", tiles - 1, tiles - 1, pivot)

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        found = outputs["distances"][: config.n, : config.n]
        return {"distances": np.where(found == NO_PATH[config.bits], np.inf, found)}


def _tiles(config: Config) -> int:
    return -(-config.n // config.block)


def _parts(pivot: int, tiles: int) -> dict[str, list[tuple[range, range]]]:
    """For each phase, the rows and columns of the rectangles that the pivot cuts it into."""
    middle = range(pivot, pivot + 1)
    sides = [side for side in (range(pivot), range(pivot + 1, tiles)) if side]
    return {
        "cross_phase": [part for side in sides for part in ((middle, side), (side, middle))],
        "bulk": list(itertools.product(sides, sides)),
    }


def _quads(config: Config) -> int:
    """Vectors of four cells in each row that a work-item of the tuned variant owns."""
    return 2 if config.block > 64 and config.block % 8 == 0 else 1


def _depth(config: Config) -> int:
    """Pivots that the tuned variant stages at a time."""
    most = min(DEEPEST, STAGED_BYTES // (config.block * config.bits // 8))
    return max((d for d in range(4, most + 1, 4) if config.block % d == 0), default=4)


def _side(config: Config) -> int:
    """Work-items along each side of a work-group."""
    if config.variant != "tuned":
        return config.block
    return 1 if config.simd else config.block // (4 * _quads(config))


def _without_infinite_edges(graph: Any) -> Any:
    edges = graph.tocoo()
    real = ~np.isposinf(edges.data)
    ends = (edges.row[real].astype(np.int32), edges.col[real].astype(np.int32))
    return type(graph)((edges.data[real], ends), shape=graph.shape)
