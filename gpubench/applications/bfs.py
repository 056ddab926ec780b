"""Breadth-first search from node 0, one level at a time."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out, Scratch
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_NODES = 1 << 30
MOST_EDGES = 2**31 - 1
WORD_BITS = 32
CLEARING_GROUP = 256
# Measured roughly on generated graphs, for estimates only.
SECONDS_PER_NODE = 1e-7
SECONDS_PER_EDGE = 2e-8


class Bfs(Tuned):
    name = "bfs"
    dwarf = "graph traversal"
    description = "breadth-first search"
    input_names = ("graph",)
    parameters = (
        Parameter("n", "nodes", maximum=MOST_NODES),
        Parameter(
            "degree", "mean edges from a node", default=6.0, kind=float, minimum=0, maximum=1 << 30
        ),
        Parameter(
            "group_size", "work-items in a group", tuning=True, values=(32, 64, 128, 256, 512)
        ),
        Parameter(
            "group_nodes",
            "nodes in which a group looks for the frontier, a multiple of 32",
            default=256,
            tuning=True,
            values=(256, 1024, 4096, 8192),
            maximum=8192,
        ),
        Parameter(
            "levels_per_read",
            "levels that are queued before the host looks for the end",
            default=8,
            tuning=True,
            values=(1, 4, 8, 12, 16),
            maximum=1024,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {
        "baseline": ("group_size",),
        "tuned": ("group_size", "group_nodes", "levels_per_read"),
    }
    presets = {
        "tiny": {"n": 650},
        "small": {"n": 5376},
        "medium": {"n": 172032},
        "large": {"n": 1 << 20},
        "huge": {"n": 1 << 23},
    }
    metrics = (
        Metric(
            "edge_rate",
            "edge/s",
            "traversed edges a second",
            lambda operations, time: operations / time,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        return {"graph": _random_graph(problem.n, _edges(problem) // 2, rng)}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        from gpubench.applications.readers.matrices import read_graph

        graph = read_graph("graph", given["graph"])
        origin = given["graph"] if is_path(given["graph"]) else "The graph"
        n = graph.shape[0]
        if graph.shape != (n, n):
            raise GpubenchError(f"{origin} must be square, not of shape {graph.shape}.")
        # As in scipy's graph routines, a weight that is infinite or NaN stands for no edge.
        kept = np.flatnonzero(np.isfinite(graph.data))
        if n > MOST_NODES or kept.size > MOST_EDGES:
            raise GpubenchError(
                f"{origin} has {n:,} nodes and {kept.size:,} edges. The limits are "
                f"{MOST_NODES:,} and {MOST_EDGES:,}."
            )
        graph = _unweighted(graph.indices[kept], np.searchsorted(kept, graph.indptr))
        return {"graph": graph}, {"n": n, "degree": kept.size / n}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """scipy's queue of visited nodes, cut into levels."""
        from scipy.sparse.csgraph import breadth_first_order

        graph = inputs["graph"]
        # Left to convert the weights itself, scipy would also sort and merge the edges.
        weighted = type(graph)((np.ones(graph.nnz), graph.indices, graph.indptr), graph.shape)
        queue, parents = breadth_first_order(weighted, 0)
        children = np.bincount(parents[queue[1:]], minlength=problem.n)
        levels = np.full(problem.n, -1, np.int32)
        level, start, end = 0, 0, 1
        while start < end:
            nodes = queue[start:end]
            levels[nodes] = level
            level, start, end = level + 1, end, end + children[nodes].sum()
        return {"levels": levels}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        """An operation is one edge that leaves a reachable node."""
        degrees = np.diff(inputs["graph"].indptr)[outputs["levels"] >= 0]
        edges = int(degrees.sum())
        return Counts(edges, 4 * (edges + degrees.size + 1), 4 * problem.n)

    def footprint(self, config: Config) -> int:
        if config.variant == "tuned":
            return 16 * -(-_edges(config) // 4) + 8 * config.n + 12 * _words(config) + 8
        return 4 * _edges(config) + 9 * config.n + 8

    def core_seconds(self, config: Config) -> float:
        return config.n * SECONDS_PER_NODE + _edges(config) * SECONDS_PER_EDGE

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return shipped(self, config, device, {"group_size": min(256, device.max_group_size)})

    def objection(self, config: Config, device: Device) -> str | None:
        if (edges := _edges(config)) > MOST_EDGES:
            return (
                f"{edges:,} edges are more than 32-bit indices reach ({MOST_EDGES:,}). "
                "Lower n or degree."
            )
        if config.group_nodes % WORD_BITS:
            return f"group_nodes={config.group_nodes} cannot be used: give a multiple of 32."
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        if config.variant == "baseline":
            return Program(kernel_source("bfs/baseline.cl"))
        defines = {
            "GROUP_SIZE": config.group_size,
            "WORDS": config.group_nodes // WORD_BITS,
            "CHEAP_ATOMICS": device.kind != "cpu",
        }
        return Program(kernel_source("bfs/tuned.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        targets = inputs["graph"].indices
        marks: dict[str, np.ndarray] = {"found": np.empty(config.n, np.uint8)}
        if config.variant == "tuned":
            targets = np.pad(targets, (0, -targets.size % 4)) if targets.size % 4 else targets
            sets = ("known", "next", "expanded")
            marks = {name: np.empty(_words(config), np.uint32) for name in sets}
        return {
            "offsets": In(inputs["graph"].indptr),
            "targets": In(targets),
            "levels": Out(np.empty(config.n, np.int32)),
            **{name: Scratch(array) for name, array in marks.items()},
            "deepest": Scratch(np.empty(1, np.int32)),
        }

    def solve(self, ctx: Context) -> None:
        if ctx.config.variant == "tuned":
            _search_with_bits(ctx)
            return
        n, group, b = ctx.config.n, ctx.config.group_size, ctx.buffers
        ctx.launch("start_search", n, group, b.levels, b.found, b.deepest, n)
        for level in range(n):
            ctx.launch("expand", n, group, b.offsets, b.targets, b.levels, b.found, n, level)
            ctx.launch("advance", n, group, b.levels, b.found, b.deepest, n, level)
            if ctx.read(b.deepest)[0] != level + 1:
                break


def _search_with_bits(ctx: Context) -> None:
    config, b = ctx.config, ctx.buffers
    n, group, words = config.n, config.group_size, _words(config)
    items = -(-n // config.group_nodes) * group
    clearers = min(CLEARING_GROUP, ctx.device.max_group_size)
    ctx.launch("clear_search", -(-n // 4), clearers, b.levels, b.known, b.next, b.expanded, n)
    for level in itertools.count():
        sets = (b.next, b.known) if level % 2 else (b.known, b.next)
        arrays = b.offsets, b.targets, *sets, b.expanded, b.levels, b.deepest
        ctx.launch("expand_level", items, group, *arrays, words, level)
        if (level + 1) % config.levels_per_read == 0 and ctx.read(b.deepest)[0] != level:
            return


def _words(problem: Config) -> int:
    return -(-problem.n // WORD_BITS)


def _edges(problem: Config) -> int:
    return round(problem.n * problem.degree)


def _random_graph(n: int, pairs: int, rng: np.random.Generator) -> "csr_array":
    """The nodes take turns to pick a partner at random, and each pair is joined both ways."""
    pickers = np.resize(np.arange(n, dtype=np.int32), pairs)
    partners = rng.integers(0, n, pairs, np.int32)
    # Read as one 64-bit number, (target, source) sorts by source.
    edges = np.empty((2, pairs, 2), "<i4")
    edges[0, :, 0] = edges[1, :, 1] = pickers
    edges[0, :, 1] = edges[1, :, 0] = partners
    edges.reshape(-1).view("<i8").sort()
    targets, sources = edges.reshape(-1, 2).T
    offsets = np.concatenate([[0], np.cumsum(np.bincount(sources, minlength=n))])
    return _unweighted(targets, offsets)


def _unweighted(targets: np.ndarray, offsets: np.ndarray) -> "csr_array":
    """The graph whose node i has edges to targets[offsets[i] : offsets[i + 1]]."""
    from scipy.sparse import csr_array

    n = len(offsets) - 1
    parts = (np.ones(len(targets), bool), targets.astype(np.int32), offsets.astype(np.int32))
    return csr_array(parts, shape=(n, n))
