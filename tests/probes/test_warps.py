"""Simulated warps, on the real Oclgrind, against counts that follow from each kernel's indices."""

import dataclasses

import numpy as np
import pytest
from support import CPU, H100, QUICK, needs_oclgrind, saxpy

import gpubench as gb
from gpubench.probes.oclgrind import warps

pytestmark = [
    needs_oclgrind(),
    pytest.mark.slow,  # a driver and the simulator each compile some twenty kernels
    pytest.mark.filterwarnings("ignore:.*missing:gpubench.GpubenchWarning"),
]

WORDS = 4096
PERMUTATION = np.random.default_rng(0).permutation(WORDS).astype(np.int32)
# By name: what work-item `i` of one warp does, and its requests, sectors and ideal sectors.
GLOBAL = {
    "adjacent": ("x[i];", (1, 4, 4)),
    "shifted": ("x[i + 1];", (1, 5, 4)),
    "reversed": ("x[31 - i];", (1, 4, 4)),
    "every_second": ("x[2 * i] = 0;", (1, 8, 4)),
    "column": ("x[64 * i];", (1, 32, 4)),
    "broadcast": ("x[7];", (1, 1, 1)),
    "bytes": ("((volatile __global char *)x)[i];", (1, 1, 1)),
    "pairs": ("((volatile __global long *)x)[i];", (1, 8, 8)),
    "fours": ("((volatile __global int4 *)x)[i] = 0;", (1, 16, 16)),
    "eights": ("((volatile __global int8 *)x)[i] = 0;", (2, 64, 32)),
    "unaligned_fours": ("vstore4((int4)0, i, (__global int *)x + 1);", (4, 65, 16)),
    "built_vector": ("((__global int4 *)x)[i + 512] = (int4)(i, n, -i, 2 * i);", (1, 16, 16)),
    "half_a_warp": ("if (i < 16) x[i];", (1, 2, 2)),
    "atomics": ("atomic_inc(x + 8 * i);", (1, 32, 4)),
    "gather": ("x[order[i]];", (1, len(set(PERMUTATION[:32] // 8)), 4)),
    # In each turn, the lanes that take part are next to each other in one row.
    "shrinking": ("for (int k = 0; k < 32 - i; k++) x[32 * k + i];", (32, 80, 80)),
    "skipping": ("for (int k = 0; k < n; k++) if (i / 8 == k) x[i];", (4, 4, 4)),
    "after_a_loop": ("for (int k = 0; k < i; k++) order[k]; x[i];", (1, 4, 4)),
    "past_a_break": (
        "for (int k = 0; k < n; k++) { if (i % 2) { if (order[i] < 0) break; } x[32 * k + i]; }",
        (4, 16, 16),
    ),
    "in_a_function": ("if (i % 2) wait(order, i); wait(order, 32 - i); x[i];", (1, 4, 4)),
}
# The same for local memory: requests, wavefronts and ideal wavefronts.
LOCAL = {
    "banks_adjacent": ("tile[i];", (1, 1, 1)),
    "banks_two_way": ("tile[2 * i];", (1, 2, 1)),
    "banks_column": ("tile[32 * i] = 0;", (1, 32, 1)),
    "banks_padded": ("tile[33 * i];", (1, 1, 1)),
    "banks_broadcast": ("tile[i / 8];", (1, 1, 1)),
    "banks_two_broadcasts": ("tile[i / 16 * 32];", (1, 2, 1)),
    "banks_bytes": ("((volatile __local char *)tile)[i];", (1, 1, 1)),
    "banks_64": ("((volatile __local long *)tile)[i];", (1, 2, 2)),
    "banks_64_strided": ("((volatile __local long *)tile)[2 * i];", (1, 4, 2)),
    "banks_64_shared": ("((volatile __local long *)tile)[i / 2];", (1, 1, 1)),
    "banks_128": ("((volatile __local int4 *)tile)[i] = 0;", (1, 4, 4)),
    "banks_128_column": ("((volatile __local int4 *)tile)[8 * i] = 0;", (1, 32, 4)),
    "banks_128_sparse": ("{ if (i % 8 == 0) ((volatile __local int4 *)tile)[i] = 0; }", (1, 4, 1)),
    "banks_one_counter": ("atomic_inc(tile);", (1, 32, 32)),
    "banks_counters": ("atomic_inc(tile + 32 * i);", (1, 32, 1)),
}
OTHERS = {
    "uniform": "if (n > 1) x[i];",
    "odd": "if (i % 2) { x[i]; x[i]; x[i]; }",
    "cases": "switch (i % 4) { case 0: x[0]; break; case 1: x[8] = 0; break; "
    "case 2: atomic_inc(x); break; case 3: tile[0]; }",
    "nested": "if (i < 16) {\n if (n > 1) { x[i]; x[i]; }\n }",
    "barrier_in_a_function": "meet(i, tile); x[i];",
}
# These are launched in other shapes.
SHAPED = {
    "rows_of_8": ("x[64 * get_local_id(1) + 2 * i];", (8, 8), (8, 8)),
    "small_group": ("x[i];", 40, 40),
    "no_group": ("x[get_global_id(0)];", 1024, None),
    "many_groups": ("x[get_global_id(0) * 8 % 4096];", 32 * 1000, 32),
    "second_half": ("if (get_group_id(0) >= 500) x[i];", 32 * 1000, 32),
}
SOURCE = """
__attribute__((noinline)) void wait(volatile __global int *order, int turns) {
    for (int k = 0; k < turns; k++) order[k];
}
__attribute__((noinline)) void meet(int i, volatile __local int *tile) {
    if (i % 2) tile[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
}
__kernel void spaces(__constant int *table, __global int *y, __local volatile int *given) {
    given[get_local_id(0)] = table[get_local_id(0)];
}
__kernel void joined(__global int *x, int n) {
    __local int rows[32][32];
    int i = get_local_id(0), sum = 0;
    for (int k = 0; k < 32; k++) rows[k][i] = x[k];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 32; k++) sum += rows[i][k]; // along_a_row
    sum ^= rows[i ^ 1][3] - rows[i ^ 1][0] * rows[i ^ 1][2] * rows[i ^ 1][1]; // out_of_order
    for (int k = 0; k < 8; k++) if (x[k] >= n) sum ^= rows[31 - i][k]; // guarded
    if (i % 2) x[i] = sum; // then
    else x[64 * i] = n; // otherwise
}
__kernel void fill(__global int *x) { x[get_global_id(0)] = 8 * get_global_id(0) % 4096; }
__kernel void follow(volatile __global int *x) { x[x[get_global_id(0) % 4096]]; }
"""
KERNEL = """__kernel void %s(volatile __global int *x, volatile __global int *order, int n) {
    volatile __local int tile[WORDS] __attribute__((aligned(16)));
    int i = get_local_id(0);
    %s
}
"""
BODIES = {name: each[0] for name, each in (GLOBAL | LOCAL | SHAPED).items()} | OTHERS
# A driver compiles each kernel apart, so those that need no kernel of their own share one.
STRAIGHT = {
    name: f"{BODIES.pop(name)} // {name}"
    for name, (body, _) in (GLOBAL | LOCAL).items()
    if not body.startswith(("if", "for")) and name != "column"
}
BODIES["straight"] = "\n".join(STRAIGHT.values())
SOURCE += "".join(KERNEL % pair for pair in BODIES.items())
REPEATS = 20


class Patterns(gb.Application):
    name = "patterns"

    def make_inputs(self, problem, rng):
        return {"order": PERMUTATION}

    def reference(self, problem, inputs):
        return {"x": 8 * np.arange(WORDS, dtype=np.int32) % WORDS}

    def program(self, config, device):
        return gb.Program(SOURCE, {"WORDS": WORDS, "UNUSED": 1})

    def buffers(self, config, inputs):
        return {"x": gb.InOut(np.zeros(WORDS, np.int32)), "order": gb.In(inputs["order"])}

    def solve(self, ctx):
        x, order = ctx.buffers.x, ctx.buffers.order
        for name in BODIES:
            ctx.launch(name, *SHAPED.get(name, ("", 32, 32))[1:], x, order, 4)
        ctx.launch("spaces", 32, 32, order, x, gb.Local(128))
        ctx.launch("joined", 32, 32, x, -(2**31))
        ctx.launch("fill", WORDS, 8, x)
        for _ in range(REPEATS):
            ctx.launch("follow", 64, 32, x)


@pytest.fixture(scope="module")
def ds():
    return gb.run(Patterns(), metrics=["lines"], protocol=QUICK, device="cpu")


@pytest.fixture(scope="module")
def table(ds):
    return ds.gb.lines()


def rows(table, kernel, **values):
    found = table[(table.kernel == kernel) | table.code.str.endswith(f"// {kernel}")]
    for name, value in values.items():
        found = found[found[name] == value]
    return found


def only(table, kernel, **values):
    (row,) = rows(table, kernel, **values).itertuples()
    return row


@pytest.mark.parametrize("name", GLOBAL)
def test_sectors_are_those_that_a_warp_touches(table, name):
    row = only(table, name, argument="x")
    assert (row.requests, row.sectors, row.ideal_sectors) == GLOBAL[name][1]


@pytest.mark.parametrize("name", LOCAL)
def test_wavefronts_are_the_passes_through_the_banks(table, name):
    row = only(table, name, argument="tile")
    assert (row.requests, row.wavefronts, row.ideal_wavefronts) == LOCAL[name][1]


def test_a_row_names_the_users_line_and_what_it_does(table):
    row = only(table, "column")
    assert SOURCE.split("\n")[row.line - 1].strip() == row.code == "x[64 * i];"
    assert (row.file, row.space, row.operation, row.width) == ("", "global", "load", 4)
    assert (row.stride, row.stride_share, row.cache_lines) == (256, 1, 32)
    assert row.excess_share == 28 / 32
    assert row.simulated and row.complete and row.geometry == "H100"
    assert only(table, "every_second").operation == "store"
    assert only(table, "atomics").operation == "atomic"
    assert only(table, "reversed").stride == -4
    assert only(table, "gather", argument="x").stride_share < 0.2


def test_a_loop_along_a_local_row_is_read_128_bits_at_a_time(table):
    row = only(table, "along_a_row", space="local")
    assert (row.width, row.requests, row.wavefronts, row.ideal_wavefronts) == (16, 8, 256, 32)
    assert only(table, "out_of_order", space="local").width == 16
    assert only(table, "guarded", space="local").width == 4


def test_like_stores_of_an_if_and_its_else_keep_their_lines(table):
    assert [only(table, arm, operation="store").sectors for arm in ("then", "otherwise")] == [4, 16]


def test_constant_memory_is_not_taken_for_global(table):
    found = rows(table, "spaces")
    assert dict(zip(found.argument, found.space, strict=True)) == {
        "table": "constant",
        "given": "local",
    }
    assert found.sectors.isna().all()


def test_idle_lanes_are_charged_to_the_branch_that_split_the_warp(ds, table):
    uniform, odd = (only(table, name, operation="branch") for name in ("uniform", "odd"))
    assert (uniform.divergent_share, uniform.idle_lanes) == (0, 0)
    assert odd.divergent_share == 1 and odd.idle_lanes >= 3 * 16 and odd.idle_lanes % 16 == 0
    used = ds.kernel_simulated_lane_utilisation.sel(kernel="odd").item()
    assert odd.excess_share == pytest.approx(1 - used)
    outer = rows(table, "nested", operation="branch").iloc[0]
    assert outer.code.startswith("if (i < 16)") and outer.idle_lanes > 0
    assert rows(table, "nested").idle_lanes.sum() == outer.idle_lanes


def test_a_loop_splits_a_warp_whenever_some_lanes_leave(table):
    assert only(table, "shrinking", operation="branch").divergent_share > 0.9


def test_a_switch_on_two_bits_takes_every_case(table):
    assert len(rows(table, "cases", requests=1)) == 5


def test_a_warp_is_whole_after_a_barrier_in_a_function(table):
    row = only(table, "barrier_in_a_function", argument="x")
    assert (row.requests, row.sectors) == (1, 4)


@pytest.mark.parametrize(
    ("name", "counts"), [("rows_of_8", (2, 16)), ("small_group", (2, 5)), ("no_group", (32, 128))]
)
def test_warps_follow_the_shape_of_the_work_group(table, name, counts):
    row = only(table, name)
    assert (row.requests, row.sectors) == counts


def test_a_sample_is_spread_over_the_grid_and_scaled_up(ds, table):
    row = only(table, "many_groups")
    assert (row.requests, row.sectors) == pytest.approx((1000, 32_000))
    assert row.sampled_share == pytest.approx(warps.GROUPS / 1000)
    assert only(table, "second_half", argument="x").requests == pytest.approx(500, rel=0.05)
    assert ds.simulated_sectors.item() == pytest.approx(table.sectors.sum())


def test_a_sampled_launch_gets_the_data_that_whole_launches_left(table):
    """Most of `fill` is not simulated, and its indices lead `follow` to a sector each."""
    assert only(table, "fill").sampled_share < 0.5
    row = only(table, "follow")
    assert row.sectors == pytest.approx(REPEATS * 2 * (4 + 32)) and row.stride == 32


def test_the_table_survives_saving(ds, table, tmp_path):
    gb.save(ds, tmp_path / "lines.nc")
    assert gb.load(tmp_path / "lines.nc").gb.lines().equals(table)


def test_another_gpus_geometry_can_be_chosen_and_a_journal_keeps_it(tmp_path):
    protocol = dataclasses.replace(QUICK, simulation=gb.Simulation(gpu="MI250"))
    first, resumed = (
        gb.run(
            saxpy(),
            {"n": 256, "WG": 64},
            metrics="lines",
            protocol=protocol,
            device="cpu",
            store=tmp_path / "journal",
        )
        for _ in range(2)
    )
    assert resumed.measured_at.item() == first.measured_at.item()
    row = only(resumed.gb.lines(), "saxpy", argument="x")
    assert (row.geometry, row.warp_size, row.requests, row.sectors) == ("MI250", 64, 4, 16)


def test_a_wait_for_another_group_gives_a_reason_and_no_table():
    # It gives up in the end, so that it ends on a real device too.
    source = (
        "__kernel void f(volatile __global int *x) { for (int k = 0; k < 9000000 && !*x; k++); }"
    )
    args = [gb.InOut(np.zeros(1, np.int32))]
    kernel = gb.Kernel(source, "f", args=args, global_size=1, local_size=1)
    ds = gb.run(kernel, metrics="lines", protocol=QUICK, device="cpu")
    with pytest.raises(gb.GpubenchError, match="waits for another to set a flag"):
        ds.gb.lines()


def test_launches_that_the_budget_has_no_room_for_are_stood_in_for():
    class Long(Patterns):
        def program(self, config, device):
            loop = "for (int k = 0; k < 10000; k++) x[get_local_id(0)];"
            return gb.Program(f"__kernel void f(volatile __global int *x) {{ {loop} }}")

        def reference(self, problem, inputs):
            return {"x": np.zeros(WORDS, np.int32)}

        def solve(self, ctx):
            for _ in range(6):
                ctx.launch("f", 32, 32, ctx.buffers.x)

    row = only(
        gb.run(Long(), metrics="lines", protocol=QUICK, device="cpu").gb.lines(),
        "f",
        space="global",
    )
    assert row.complete and row.sampled_share < 0.9
    assert row.requests == pytest.approx(6 * 10_000)


def test_a_group_that_is_too_long_gives_ratios_and_no_counts():
    source = """__kernel void f(volatile __global int *x) {
        for (int k = 0; k < 100000; k++) { x[8 * get_local_id(0)]; barrier(CLK_LOCAL_MEM_FENCE); }
    }"""
    args = [gb.InOut(np.zeros(WORDS, np.int32))]
    kernel = gb.Kernel(source, "f", args=args, global_size=64, local_size=64)
    ds = gb.run(kernel, metrics="lines", protocol=QUICK, device="cpu")
    assert not ds.gb.lines().complete.any()
    assert ds.simulated_sectors_per_request.item() == 32
    assert ds.simulated_lane_utilisation.item() == 1
    assert "too long to simulate" in ds.simulated_sectors_reason.item()


@pytest.mark.parametrize(
    ("device", "named", "name", "warp_size"),
    [
        (CPU, None, "H100", 32),
        (dataclasses.replace(H100, name="RTX 4090"), None, "RTX 4090", 32),
        (dataclasses.replace(CPU, name="AMD Instinct MI300X"), None, "MI300", 64),
        (H100, "MI250", "MI250", 64),
    ],
)
def test_the_geometry_is_the_named_one_or_the_devices(device, named, name, warp_size):
    found, geometry = warps._gpu(gb.Simulation(gpu=named), device)
    assert (found, geometry.warp_size) == (name, warp_size)


def test_an_unknown_gpu_is_refused():
    with pytest.raises(gb.GpubenchError, match=r"H1000.*H100"):
        gb.Simulation(gpu="H1000")
