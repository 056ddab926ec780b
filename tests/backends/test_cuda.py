"""The CUDA back end on a real card."""

import numpy as np
import pytest
from support import QUICK, assert_all_verified, saxpy, statuses

import gpubench as gb

pytestmark = [pytest.mark.gpu, pytest.mark.cuda]

SCALE = """
#include "factor.cuh"
namespace demo {
template <typename T, int EACH> __global__ void scale(T *y, const T *x, int n) {
    int first = (blockIdx.x * blockDim.x + threadIdx.x) * EACH;
#if FAULT == 1
#error this one does not compile
#elif FAULT == 2
    y[first + (1LL << 40)] = 1;
#elif FAULT == 3
    for (long long start = clock64(); clock64() - start < 10000000000LL;) {}
#elif FAULT == 4
    if (first == 0) return;
#elif FAULT == 5
    if (first == 0) y[n] = 0;
#endif
    for (int i = first; i < min(first + EACH, n); i++) y[i] = FACTOR * x[i];
}
}
"""
REVERSE = """
__global__ void reverse(float *y, const float *x, int n) {
    extern __shared__ float staged[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = staged[n - 1 - i];
}
"""
SPIN = """
__global__ void spin(int *done, int nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds);
    *done = 1;
}
"""


@pytest.fixture
def scale(tmp_path):
    (tmp_path / "scale.cu").write_text(SCALE)
    (tmp_path / "factor.cuh").write_text("#define FACTOR 3\n")
    x = np.arange(1, 100_001, dtype=np.float32)

    def kernel(**changes):
        fields = {
            "name": "demo::scale<float, WPT>",
            "args": [gb.Out(x), gb.In(x), np.int32(x.size)],
            "global_size": lambda WPT: -(-x.size // WPT),
            "local_size": lambda WG=128: WG,
            "reference": lambda x, n: [3 * x],
        }
        return gb.Kernel(tmp_path / "scale.cu", language="cuda", **fields | changes)

    return kernel


def test_a_card_is_one_physical_device_under_both_back_ends():
    first = gb.devices()[0]
    twins = [device for device in gb.devices() if device.physical == first.physical]
    assert [device.backend for device in twins] == ["opencl", "cuda"]
    assert twins[0].caches == twins[1].caches != ()


def test_a_template_with_an_include_is_tuned_on_the_device_that_suits_it(scale):
    ds = gb.tune(scale(), {"WPT": [1, 2, 4], "WG": [64, 256, 2048]}, strategy="full")
    assert set(ds.backend.values) == {"cuda"}
    assert ds.verified.sum() == 6 and statuses(ds).count("invalid") == 3
    assert set(ds.timer.values[ds.verified.values]) == {"CUPTI"}


def test_each_fault_costs_its_own_point_only(scale):
    protocol = gb.Protocol(samples=1, warmup=0, timeout=1)
    ds = gb.run(scale(), {"WPT": 1, "FAULT": [1, 2, 3, 4, 5, 0]}, device="cuda", protocol=protocol)
    assert statuses(ds) == ["build_failed", "crashed", "timeout", "wrong", "wrong", "ok"]
    assert "past the end" in ds.message.sel(FAULT=5).item()


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"name": "scale"}, "found no kernel 'scale'"),
        ({"args": [gb.Out(np.ones(9, np.float32))], "reference": None}, "takes 3 arguments"),
        ({"args": [np.int32(1)] * 3, "reference": None}, "takes 8 bytes, not int32"),
    ],
)
def test_a_launch_that_cannot_be_right_says_why(scale, changes, complaint):
    with pytest.raises(gb.GpubenchError, match=complaint):
        gb.compute(scale(**changes), {"WPT": 1}, device="cuda")


def test_a_local_is_dynamic_shared_memory_up_to_the_cards_limit():
    def arguments(n):
        x = np.arange(n, dtype=np.float32)
        return [gb.Out(x), gb.In(x), np.int32(n), gb.Local(x.nbytes)]

    kernel = gb.Kernel(
        REVERSE,
        "reverse",
        language="cuda",
        args=arguments,
        global_size=256,
        local_size=256,
        reference=lambda x, n: [x[::-1]],
    )
    ds = gb.run(kernel, {"n": [100, 15_000, 10**6]}, metrics=["resources"], protocol=QUICK)
    assert statuses(ds) == ["ok", "ok", "invalid"]
    assert ds.local_memory.values[:2].tolist() == [400, 60_000]


def test_auto_means_cuda_for_what_is_known_to_be_right_there():
    ds = gb.run(["stream", "bfs"], {"problem_size": "tiny"}, protocol=QUICK)
    assert_all_verified(ds)
    assert set(ds.backend.values) == {"cuda"} and set(ds.timer.values) == {"CUPTI"}
    assert gb.run(saxpy(), {"n": 1000}, device="gpu", protocol=QUICK).backend == "opencl"


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_restoring_and_evicting_are_not_timed(cache):
    ds = gb.run(saxpy(), {"n": 256}, device="cuda", protocol=gb.Protocol(samples=9, cache=cache))
    assert ds.verified and ds.timer == "CUPTI" and ds.message == ""
    assert ds.launches.sum() == 1 and ds.time < 10e-6


def test_without_cupti_the_host_times_each_launch(without_cupti):
    params = {"variant": ["conflict_free", "streams", "graph"], "n": 96, "block": 24}
    ds = gb.run("floyd_warshall", params, device="cuda", protocol=QUICK)
    assert_all_verified(ds)
    assert set(ds.timer.values) == {"host clock after sync"}


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_a_time_is_never_less_than_the_kernel_takes(cache):
    kernel = gb.Kernel(
        SPIN,
        "spin",
        language="cuda",
        args=lambda ns: [gb.Out(np.ones(1, np.int32)), np.int32(ns)],
        global_size=1,
        reference=lambda ns: [np.ones(1, np.int32)],
    )
    ds = gb.run(kernel, {"ns": [10**4, 10**7]}, protocol=gb.Protocol(samples=5, cache=cache))
    assert (ds.time_samples >= 0.99e-9 * ds.ns).all()
    assert (ds.time <= ds.wall_time).all()


def test_every_variant_of_every_application_is_right():
    for name, app in gb.apps().items():
        params = {"problem_size": "small", "variant": list(app.variants)}
        assert_all_verified(gb.run(name, params, device="cuda", protocol=QUICK))


def test_streams_overlap_and_a_graph_is_timed_as_one():
    params = {"variant": ["conflict_free", "streams", "graph"], "n": 1200, "block": 24}
    ds = gb.run("floyd_warshall", params, device="cuda", protocol=gb.Protocol(samples=3))
    assert_all_verified(ds)
    assert ds.launches.sum("kernel").values.tolist() == [150, 440, 440]
    assert ds.launches.sel(variant="graph", kernel="graph") == 440
    streams = ds.sel(variant="streams")
    assert streams.time < streams.kernel_time.sum()


def test_both_back_ends_report_registers_and_local_memory():
    params = {"variant": "local", "n": 64, "block": 16}
    ds = gb.run(
        "floyd_warshall", params, device=["opencl", "cuda"], metrics=["resources"], protocol=QUICK
    )
    assert ((ds.kernel_registers >= 8) & (ds.kernel_registers <= 255)).all()
    assert (abs(ds.kernel_local_memory.sel(kernel="bulk") - 3 * 16 * 16 * 4) <= 16).all()
    assert (ds.registers == ds.kernel_registers.max("kernel")).all()
