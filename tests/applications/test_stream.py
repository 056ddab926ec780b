import dataclasses

import numpy as np
import pytest
from support import QUICK, Config, assert_all_verified, assert_caught, oclgrind_log

import gpubench as gb

APP = gb.apps()["stream"]


def test_each_loop_is_right_and_counted_as_stream_counts_it():
    ds = gb.run(APP, {"operation": ["copy", "scale", "add", "triad"], "n": 1009}, protocol=QUICK)
    assert_all_verified(ds)
    assert (ds.operations / 1009).values.tolist() == [0, 1, 1, 2]
    assert (ds.bytes_read / 1009).values.tolist() == [4, 4, 8, 8]
    assert (ds.footprint == ds.bytes_read + ds.bytes_written).all()


@pytest.mark.parametrize(
    "params", [{"variant": "baseline"}, {"variant": "vectors"}, {"nontemporal": True}]
)
def test_sizes_that_fill_no_vector_or_group_are_right(params):
    sizes = {"n": [1, 15, 16, 4096, 4099]}
    assert_all_verified(gb.run(APP, sizes | params, device="cpu", protocol=QUICK))


@pytest.mark.gpu
def test_sizes_that_fill_no_vector_or_group_are_right_on_a_gpu():
    gpus = [device for device in gb.devices() if device.kind == "gpu"]
    assert_all_verified(gb.run(APP, {"n": [1, 4099]}, device=gpus, protocol=QUICK))


@pytest.mark.parametrize(
    ("kind", "n", "width", "nontemporal"),
    [("cpu", 100, 16, False), ("cpu", 200, 16, True), ("gpu", 200, 2, False)],
)
@pytest.mark.parametrize("variant", ["vectors", "tuned"])
def test_only_a_cpu_stores_past_a_cache_that_is_too_small(kind, n, width, nontemporal, variant):
    device = dataclasses.replace(gb.devices()[0], kind=kind, cache_size=1200)
    values = APP.defaults(Config(n=n, operation="triad", variant=variant), device)
    assert (values["vector_width"], values["nontemporal"]) == (width, nontemporal)


def test_a_users_arrays_and_files_are_taken(tmp_path):
    np.save(tmp_path / "y.npy", [2, 4, -6])
    assert gb.compute(APP, inputs={"x": [1, 2, 3], "y": tmp_path / "y.npy"})["z"].tolist() == [
        2,
        4,
        0,
    ]
    with pytest.raises(gb.GpubenchError, match="equally long, not 2 and 1"):
        gb.compute(APP, inputs={"x": [1, 2], "y": [1]})


def test_a_width_that_opencl_lacks_is_refused():
    with pytest.raises(gb.GpubenchError, match="vector_width=5 cannot be used"):
        gb.compute(APP, {"vector_width": 5})


def test_a_broken_kernel_is_caught():
    assert_caught(APP, "rest < n;", "rest < n - 1;", {"n": 1009})


@pytest.mark.parametrize(
    "params",
    [{"variant": "baseline"}, {"vector_width": 4}, {"vector_width": 16, "nontemporal": True}],
)
def test_the_kernels_stay_in_bounds_and_do_not_race(params):
    assert oclgrind_log(APP, {"n": 103, **params}) == ""
