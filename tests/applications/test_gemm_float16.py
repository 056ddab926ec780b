import dataclasses

import numpy as np
import pytest
from support import (
    H100,
    QUICK,
    Config,
    PointError,
    assert_all_verified,
    assert_caught,
    oclgrind_log,
    resolved,
    verify,
    with_source,
)

import gpubench as gb
from gpubench.applications.gemm import TENSOR_TILES
from gpubench.backends.cuda.nvrtc import compile_cubin
from gpubench.workloads.device import build_of

APP = gb.apps()["gemm"]
HALF = {"dtype": "float16"}
AMPERE = dataclasses.replace(H100, name="RTX 3090", dynamic_local_memory=99 << 10)
THROUGH_OPENCL = dataclasses.replace(H100, backend="opencl")
# Sides that 8 divides and that it does not, with more slices than stages.
SIZES = {"m": 131, "n": [264, 139], "k": [328, 67]}


class Emulated(type(APP)):
    """The kernel for tensor cores, which falls back on plain C without their instructions."""

    def objection(self, config, device):
        return None


@pytest.mark.parametrize("tile", ["64x64", "128x256"])
def test_the_tensor_kernel_is_right_around_its_instructions(tile):
    params = HALF | {"m": 131, "tile": tile}
    for n, k in [(264, 328), (139, 67)]:
        assert gb.run(Emulated(), params | {"n": n, "k": k}, device="cpu", protocol=QUICK).verified


def test_it_is_right_in_the_order_of_wgmma_and_past_one_band_of_tiles():
    app = with_source(Emulated(), lambda source: source.replace("FLIGHT 0", "FLIGHT 1"))
    params = HALF | {"m": 1100, "n": 72, "k": 328, "tile": "64x64"}
    ds = gb.run(app, params, device="cpu", protocol=QUICK)
    assert ds.verified and "FLIGHT 1" in ds.source.item()


@pytest.mark.slow
def test_the_tensor_kernel_stays_in_bounds_and_does_not_race():
    assert oclgrind_log(Emulated(), HALF | {"m": 9, "n": 19, "k": 131, "tile": "64x64"}) == ""


def test_a_broken_kernel_is_caught():
    params = HALF | {"m": 1100, "n": 72, "k": 328, "tile": "64x64"}
    assert_caught(Emulated(), "if (done < k)", "if (done + DEPTH < k)", params)


@pytest.mark.parametrize(
    ("device", "architecture", "instruction"),
    [(H100, "sm_90", "wgmma.mma_async"), (AMPERE, "sm_86", "mma.sync")],
)
def test_a_large_product_compiles_to_tensor_instructions(device, architecture, instruction):
    config = resolved(APP, HALF | {"n": 4096}, device)
    ptx = compile_cubin(build_of(APP.program(config, device), QUICK), architecture).ptx
    assert instruction in ptx and "cp.async.cg" in ptx and "st.local" not in ptx


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["opencl", "cuda"])
def test_every_tile_is_right_on_a_card(device):
    cards = [each for each in gb.devices() if each.backend == device]
    if not any("mma_int8" in each.features for each in cards):
        pytest.skip("needs tensor cores")
    params = HALF | SIZES | {"tile": TENSOR_TILES if device == "cuda" else TENSOR_TILES[0]}
    assert_all_verified(gb.run(APP, params, device=device, protocol=QUICK))


@pytest.mark.parametrize(
    ("device", "n", "tile"),
    [
        (H100, 4096, "128x256"),
        (H100, 1024, "64x64"),
        (H100, 48, "64x64"),
        (AMPERE, 4096, "128x256"),
        (THROUGH_OPENCL, 4096, "64x64"),
    ],
)
def test_the_default_tile_fits_the_card_and_fills_it(device, n, tile):
    config = resolved(APP, HALF | {"n": n}, device)
    assert (config.variant, config.tile, APP.objection(config, device)) == ("tuned", tile, None)


@pytest.mark.parametrize(
    ("device", "params", "message"),
    [
        (H100, {"tile": "32x32"}, "tile is one of 64x64, 64x128, 128x128, 128x256"),
        (H100, {"stage_a": True}, "The tiled variant is for float32"),
        (THROUGH_OPENCL, {"tile": "128x128"}, "local memory"),
        (dataclasses.replace(H100, features={"ptx"}), {"tile": "64x64"}, "variant='baseline'"),
    ],
)
def test_an_impossible_point_is_explained(device, params, message):
    assert message in APP.objection(resolved(APP, HALF | params, device), device)


def test_without_tensor_cores_the_baseline_runs_and_counts_two_bytes_a_number():
    ds = gb.run(APP, HALF | {"n": 10}, device="cpu", protocol=QUICK)
    assert ds.verified and ds.variant == "baseline"
    assert (ds.operations, ds.bytes_read, ds.bytes_written, ds.footprint) == (2000, 400, 200, 600)


def test_a_users_matrices_are_rounded_only_when_float16_is_asked_for():
    inputs = {"a": [[2049, 1]], "b": [[1], [2]]}
    half = gb.compute(APP, HALF, inputs=inputs, device="cpu")["c"]
    assert (half.dtype, half.item()) == (np.float16, 2050)
    assert gb.compute(APP, inputs=inputs, device="cpu")["c"].item() == 2051


@pytest.mark.parametrize(("a", "b"), [(300.0, 300.0), (1e5, 0.0)])
def test_what_overflows_is_refused(a, b):
    with pytest.raises(gb.GpubenchError, match="passes 65,504, which overflows float16"):
        gb.compute(APP, HALF, inputs={"a": [[a]], "b": [[b]]}, device="cpu")


def summed_in_steps(a, b, kept):
    """Each step adds eight products exactly, and `kept` gives what is kept of that sum."""
    total = np.zeros((len(a), b.shape[1]))
    for start in range(0, len(b), 8):
        total = kept(total + a[:, start : start + 8].astype(float) @ b[start : start + 8])
    return {"c": total.astype(np.float16)}


def cut_to_float32(values):
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.trunc(fraction * 2**24), exponent - 24)


@pytest.mark.parametrize("k", [64, 4096, 16384])
def test_sums_that_are_cut_short_pass_and_sums_in_float16_do_not(k):
    problem = Config(m=64, n=64, k=k, **HALF)
    inputs = APP.make_inputs(problem, np.random.default_rng(0))
    reference = APP.reference(problem, inputs)
    assert verify(summed_in_steps(*inputs.values(), cut_to_float32), reference) == "full"
    with pytest.raises(PointError, match="c is wrong"):
        verify(summed_in_steps(*inputs.values(), np.float16), reference)


def test_its_operations_are_not_held_to_a_ceiling_of_other_units():
    sizes = {"problem_size": "tiny"}
    ceilings = gb.run(["stream", "peak"], sizes, device="cpu", protocol=QUICK)
    ds = gb.run(APP, sizes | {"dtype": ["float32", "float16"]}, device="cpu", protocol=QUICK)
    kinds = ds.gb.plot.table("roofline", ceilings=ceilings).operation_kind
    assert kinds.tolist() == ["float32", "float16 matrix"]
