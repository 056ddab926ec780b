"""Results from before `gemm` and `peak` had a dtype are float32 ones."""

import pytest
from support import QUICK, saxpy

import gpubench as gb

TINY = {"problem_size": "tiny"}


def reloaded(ds, folder):
    gb.save(ds, folder / "old.nc")
    return gb.load(folder / "old.nc")


@pytest.mark.parametrize(("app", "other"), [("gemm", "float16"), ("peak", "int32")])
def test_an_old_result_is_compared_with_float32_alone(app, other, tmp_path):
    same, both = (
        gb.run(app, TINY | {"dtype": each}, device="cpu", protocol=QUICK)
        for each in ("float32", ["float32", other])
    )
    old = reloaded(same.drop_vars("dtype"), tmp_path)
    assert old.identical(same)
    with pytest.warns(gb.GpubenchWarning, match=f"only in the new results: .*dtype={other}"):
        assert gb.compare(old, both).gb.table().dtype.tolist() == ["float32"]
    assert reloaded(both, tmp_path).identical(both)


def test_in_a_suite_only_those_applications_get_it():
    suite = gb.recorded("cpu_suite")
    assert suite.app[suite["dtype"] == "float32"].values.tolist() == ["gemm", "peak"]
    assert suite["dtype"].sel(app="fft") == "not applicable"


def test_an_old_results_dispatch_table_has_it_in_its_problem():
    table = gb.recorded("cpu_suite").gb.sel(app="gemm").gb.dispatch()
    assert table.losses()["dtype"].unique().tolist() == ["float32"]
    with pytest.raises(gb.GpubenchError, match=r"Give .*dtype=float32"):
        table.choose(n=100, dtype="float16")


def test_an_old_result_with_masked_points_opens(tmp_path):
    ds = gb.run("gemm", {"n": [16, 32]}, device="cpu", protocol=QUICK)
    old = reloaded(ds.where(ds.n == 16).drop_vars("dtype"), tmp_path)
    assert old["dtype"] == "float32" and old.gb.table().n.tolist() == [16]


def test_a_users_kernel_of_the_same_name_is_left_alone(tmp_path):
    own = gb.run(saxpy(), device="cpu", protocol=QUICK).assign_coords(app="gemm", **TINY)
    assert reloaded(own, tmp_path).identical(own)
