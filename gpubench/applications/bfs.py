"""Breadth-first search from node 0, one level at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.files import is_path
from gpubench.model.application import Application, Context, Counts, Inputs, Outputs
from gpubench.model.arguments import Buffer, In, Out, Scratch
from gpubench.model.bundled import kernel_source
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.model.metric import Metric
from gpubench.model.parameter import Config, Parameter
from gpubench.model.program import Program
from gpubench.model.shapes import group_objection

MOST_NODES = 1 << 30
MOST_EDGES = 2**31 - 1
# Measured roughly on generated graphs, for estimates only.
SECONDS_PER_NODE = 1e-7
SECONDS_PER_EDGE = 2e-8


class Bfs(Application):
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
    )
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
        from gpubench.applications.support.sparse_matrices import random_graph

        return {"graph": random_graph(problem.n, _edges(problem) // 2, rng)}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        from gpubench.applications.readers.opendwarfs import read_graph
        from gpubench.applications.support.sparse_matrices import unweighted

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
        graph = unweighted(graph.indices[kept], np.searchsorted(kept, graph.indptr))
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
        return 4 * _edges(config) + 9 * config.n + 8

    def core_seconds(self, config: Config) -> float:
        return config.n * SECONDS_PER_NODE + _edges(config) * SECONDS_PER_EDGE

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return {"group_size": min(256, device.max_group_size)}

    def objection(self, config: Config, device: Device) -> str | None:
        if (edges := _edges(config)) > MOST_EDGES:
            return (
                f"{edges:,} edges are more than 32-bit indices reach ({MOST_EDGES:,}). "
                "Lower n or degree."
            )
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        return Program(kernel_source("bfs/baseline.cl"))

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        return {
            "offsets": In(inputs["graph"].indptr),
            "targets": In(inputs["graph"].indices),
            "levels": Out(np.empty(config.n, np.int32)),
            "found": Scratch(np.empty(config.n, np.uint8)),
            "deepest": Scratch(np.empty(1, np.int32)),
        }

    def solve(self, ctx: Context) -> None:
        n, group, b = ctx.config.n, ctx.config.group_size, ctx.buffers
        ctx.launch("start_search", n, group, b.levels, b.found, b.deepest, n)
        for level in range(n):
            ctx.launch("expand", n, group, b.offsets, b.targets, b.levels, b.found, n, level)
            ctx.launch("advance", n, group, b.levels, b.found, b.deepest, n, level)
            if ctx.read(b.deepest)[0] != level + 1:
                break


def _edges(problem: Config) -> int:
    return round(problem.n * problem.degree)
