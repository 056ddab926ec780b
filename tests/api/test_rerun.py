"""Repeating saved results."""

import numpy as np
import pytest
from support import QUICK, SAXPY, saxpy

import gpubench as gb

pytestmark = pytest.mark.filterwarnings("error::gpubench.GpubenchWarning")


def assert_same_points(old, new):
    assert new.status.dims == old.status.dims
    for name in ("status", "parameters", "source_hash", "inputs_hash"):
        np.testing.assert_array_equal(new[name], old[name], name)
    for name in set(old.coords) - {"sample", "kernel"}:
        assert new[name].variable.identical(old[name].variable), name
    assert (new.measured_at > old.measured_at).sum() == (old.status == "ok").sum()
    result = gb.compare(old, new)
    assert result.ratio.count() == old.time.count() // old.sizes.get("repeat", 1)
    assert result.only_old == result.only_new == []


@pytest.fixture(scope="module")
def versions():
    """FAULT=3 never ends, and only a constraint, which is not saved, keeps it from running."""
    space = gb.Space({"n": [300, 100], "FAULT": [0, 3]}, [lambda FAULT: FAULT != 3])
    kernels = {"plain": saxpy(), "commented": saxpy(SAXPY + "// another")}
    return kernels, gb.run(kernels, space, device="cpu", protocol=QUICK)


def test_saved_applications_are_repeated_with_their_protocol(tmp_path):
    protocol = gb.Protocol(samples=2, warmup=0, seed=5, repeats=2)
    ds = gb.run(["stream", "csr"], {"n": [256]}, device=["cpu"], protocol=protocol)
    gb.save(ds.assign_coords(site="here"), tmp_path / "run.nc")
    old = gb.load(tmp_path / "run.nc")
    new = gb.rerun(old)
    assert_same_points(old, new)
    np.testing.assert_array_equal(new.protocol, old.protocol)
    assert gb.rerun(old.isel(repeat=0, app=0, n=0, device=0)).status.dims == ()


def test_labelled_kernels_are_repeated_but_not_their_invalid_points(versions):
    kernels, old = versions
    new = gb.rerun(old, kernels)
    assert_same_points(old, new)
    assert new.message.sel(FAULT=3).values.flat[0].startswith("Not repeated")


def test_a_users_kernel_must_be_passed_whatever_its_name(versions):
    _, old = versions
    for name in ("saxpy", "gemm"):
        with pytest.raises(gb.GpubenchError, match=f"'{name}' is a workload of your own.*what="):
            gb.rerun(old.assign_coords(app=name))
    with pytest.raises(gb.GpubenchError, match="no workload or variant 'plane'"):
        gb.rerun(old, {"plane": saxpy()})


def test_a_changed_source_is_warned_of(versions):
    kernels, old = versions
    with pytest.warns(gb.GpubenchWarning, match="The source of saxpy has changed"):
        gb.rerun(old.sel(variant="plain", n=100, FAULT=0), kernels["commented"])


def test_a_search_is_repeated_trial_by_trial(versions):
    kernel = versions[0]["plain"]
    old = gb.tune(kernel, {"n": [300, 100], "FAULT": [0]}, device="cpu", protocol=QUICK)
    new = gb.rerun(old, kernel)
    assert gb.compare(old, new).ratio.count() == 2
    np.testing.assert_array_equal(new.parameters, old.parameters)
    assert new.verified.all()


def test_a_users_inputs_are_asked_for():
    inputs = dict(zip("xy", np.ones((2, 256), np.float32), strict=True))
    old = gb.run("stream", inputs=inputs, device="cpu", protocol=QUICK)
    with pytest.raises(gb.GpubenchError, match=r"the user's own.*inputs= \(x, y\)"):
        gb.rerun(old)
    assert_same_points(old, gb.rerun(old, inputs=inputs))
    with pytest.warns(gb.GpubenchWarning, match="inputs of stream do not have the recorded hash"):
        gb.rerun(old, inputs={})


def test_another_device_keeps_the_recorded_tuning_or_takes_its_own():
    old = gb.recorded("h100_beamformer").sel(variant="tensor", problem_size=["tiny"])
    with pytest.warns(gb.GpubenchWarning, match="needs an NVIDIA GPU"):
        kept = gb.rerun(old, device="cpu", protocol=QUICK)
    assert (kept.status.item(), kept.variant.item()) == ("invalid", "tensor")
    own = gb.rerun(old, device="cpu", protocol=QUICK, defaults=True)
    assert own.verified.item()
    with pytest.warns(gb.GpubenchWarning, match=r"variant \(tensor against.*device \(NVIDIA"):
        ratio = gb.compare(old, own).ratio.item()
    assert ratio == pytest.approx(own.time.item() / old.time.item())


def test_what_cannot_be_repeated_is_refused(versions, tmp_path):
    (path := tmp_path / "theirs.csv").write_text("WG,time_ms\n32,1.5\n")
    with pytest.raises(gb.GpubenchError, match="another tool's"):
        gb.rerun(gb.load(path))
    point = versions[1].sel(variant="plain", n=100, FAULT=0)
    with pytest.raises(gb.GpubenchError, match="The parameter f was a Python object"):
        gb.rerun(point.assign(parameters='{"f": "<sin 0123abcd>"}'), saxpy())
