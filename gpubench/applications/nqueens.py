"""Counting the placements of n queens by backtracking."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, InOut, Scratch
from gpubench.core.device import Device, group_objection
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.measure.verification import Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

# fmt: off
# All that anyone has counted, from n = 1: sequences A000170 and A002562 of the OEIS.
KNOWN_SOLUTIONS = (
    1, 0, 0, 2, 10, 4, 40, 92, 352, 724, 2680, 14200, 73712, 365596, 2279184, 14772512, 95815104,
    666090624, 4968057848, 39029188884, 314666222712, 2691008701644, 24233937684440,
    227514171973736, 2207893435808352, 22317699616364044, 234907967154122528,
)
KNOWN_UNIQUE = (
    1, 0, 0, 1, 2, 1, 6, 12, 46, 92, 341, 1787, 9233, 45752, 285053, 1846955, 11977939, 83263591,
    621012754, 4878666808, 39333324973, 336376244042, 3029242658210, 28439272956934,
    275986683743434, 2789712466510289, 29363495934315694,
)
# The legal placements in the first 1 to n rows, from n = 1, counted by plain recursion.
PARTIAL_PLACEMENTS = (
    1, 2, 5, 16, 53, 152, 551, 2056, 8393, 35538, 166925, 856188, 4674889, 27358552, 171129071,
    1141190302, 8017021931, 59365844490,
)
# fmt: on
# Measured roughly, for estimates only.
NODES_PER_CORE_SECOND = 5e7
TUNED_NODES_PER_CORE_SECOND = 7e7
GROWTH_PER_ROW = 8.5
# The deepest stacks of so many work-items fit into 32 KiB of local memory.
GPU_GROUP = 64
STACK_ENTRY_BYTES = 16
SYMMETRIC_SPLIT = 4


class Nqueens(Tuned):
    name = "nqueens"
    dwarf = "backtrack and branch-and-bound"
    description = "placements of n queens"
    parameters = (
        Parameter("n", "side of the board", maximum=len(KNOWN_SOLUTIONS)),
        Parameter(
            "split_rows",
            "rows placed before the search is shared out",
            tuning=True,
            values=(2, 3, 4, 5, 6),
            minimum=2,
            maximum=6,  # an opening is one 32-bit number
        ),
        Parameter("group_size", "work-items in a group", tuning=True, values=(1, 32, 64, 128, 256)),
        Parameter(
            "burst",
            "queens that a work-item places between looks at the queue",
            tuning=True,
            default=8,
            values=(1, 4, 8, 16, 32),
            maximum=64,
        ),
        Parameter(
            "searchers",
            "work-groups for each compute unit",
            tuning=True,
            default=16,
            values=(4, 8, 16, 32),
            maximum=1024,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {
        "baseline": ("split_rows", "group_size"),
        "tuned": ("split_rows", "burst", "searchers"),
    }
    presets = {
        "tiny": {"n": 8},
        "small": {"n": 10},
        "medium": {"n": 12},
        "large": {"n": 14},
        "huge": {"n": 17},
    }
    metrics = (
        Metric(
            "node_rate",
            "node/s",
            "search rate",
            lambda operations, time: operations / time,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        return {}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        return {"solutions": KNOWN_SOLUTIONS[problem.n - 1], "unique": KNOWN_UNIQUE[problem.n - 1]}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        nodes = _nodes(problem.n) if problem.n <= len(PARTIAL_PLACEMENTS) else None
        return Counts(nodes, bytes_read=4, bytes_written=16)

    def footprint(self, config: Config) -> int:
        return 4 * _most_openings(config) + 20 + 4 * (config.variant == "tuned")

    def core_seconds(self, config: Config) -> float:
        counted = min(config.n, len(PARTIAL_PLACEMENTS))
        rate = TUNED_NODES_PER_CORE_SECOND if config.variant == "tuned" else NODES_PER_CORE_SECOND
        return _nodes(counted) * GROWTH_PER_ROW ** (config.n - counted) / rate

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        if device.kind == "gpu":
            values = {"split_rows": 6 if config.n > 11 else 4, "group_size": 64}
        else:
            values = {"split_rows": 4 if config.n > 14 else 3, "group_size": 1}
        return shipped(self, config, device, values)

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        return {"share": _nodes(problem.n) / device.compute_units}

    def objection(self, config: Config, device: Device) -> str | None:
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        if config.variant == "baseline":
            return Program(kernel_source("nqueens/baseline.cl"))
        group = _queue_group(device)
        # A stack has the idle row, and one for each row but the last after the opening. A lone
        # work-item can afford the deepest, so that one build serves every board.
        depth = max(config.n - _split(config), 1) if group > 1 else len(KNOWN_SOLUTIONS) + 1
        defines = {"GROUP": group, "DEPTH": depth, "BURST": config.burst}
        return Program(kernel_source("nqueens/baseline.cl", "nqueens/tuned.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        return {
            "openings": Scratch(np.empty(_most_openings(config), np.int32)),
            "listed": InOut(np.zeros(2 if config.variant == "tuned" else 1, np.int32)),
            "totals": InOut(np.zeros((2, 2), np.uint32)),
        }

    def solve(self, ctx: Context) -> Outputs:
        on, n, split, group = ctx.buffers, ctx.config.n, _split(ctx.config), ctx.config.group_size
        candidates = (n + 1) // 2 * n ** (split - 1)
        ctx.launch("list_openings", candidates, group, on.openings, on.listed, n, split, candidates)
        if ctx.config.variant == "tuned":
            _search_queue(ctx)
        elif listed := int(ctx.read(on.listed)[0]):
            ctx.launch("search", listed, group, on.totals, on.openings, listed, n, split)
        return {"totals": on.totals}

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        found, rotations = (int(low) + (int(high) << 32) for low, high in outputs["totals"])
        # The half that was not searched holds as many again. The one-square board has no such
        # half, but its four reflections fix it as its four rotations do.
        return {"solutions": found if config.n == 1 else 2 * found, "unique": 2 * rotations // 8}


def _search_queue(ctx: Context) -> None:
    config, on, n, group = ctx.config, ctx.buffers, ctx.config.n, _queue_group(ctx.device)
    items = min(ctx.device.compute_units * config.searchers * group, _most_openings(config))
    ctx.launch("search_queue", items, group, on.totals, on.listed, on.openings, n, _split(config))
    forced = min(SYMMETRIC_SPLIT, n // 4 + 1)
    candidates = max(n // 2, 1) * n ** (forced - 1)
    ctx.launch("search_symmetric", candidates, group, on.totals, n, forced, candidates)


def _queue_group(device: Device) -> int:
    if device.kind != "gpu":
        return 1
    fitting = device.local_memory // (STACK_ENTRY_BYTES * len(KNOWN_SOLUTIONS))
    return min(GPU_GROUP, device.max_group_size, fitting)


def _nodes(n: int) -> int:
    """Partial placements, with mirror images counted once."""
    return (PARTIAL_PLACEMENTS[n - 1] + 1) // 2


def _split(config: Config) -> int:
    return min(config.split_rows, config.n)


def _most_openings(config: Config) -> int:
    return (config.n + 1) // 2 * math.perm(config.n - 1, _split(config) - 1)
