"""Selecting, joining and saving results."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import QUICK, saxpy, saxpy_arguments, statuses

import gpubench as gb

FW = "floyd_warshall"


@pytest.fixture(scope="module")
def ds():
    return gb.run(
        saxpy(), {"n": [100, 200], "FAULT": [0, 4]}, protocol=gb.Protocol(samples=3, warmup=0)
    )


def moved(ds, device, seconds=1.0):
    """The same results as if from another device, or from a later run."""
    return ds.assign_coords(device=device).assign(measured_at=ds.measured_at + seconds)


def round_trip(ds, folder):
    gb.save(ds, folder / "results.nc")
    loaded = gb.load(folder / "results.nc")
    xr.testing.assert_identical(loaded, ds)
    assert {n: v.dtype for n, v in loaded.variables.items()} == {
        n: v.dtype for n, v in ds.variables.items()
    }
    return loaded


def test_the_table_has_a_row_for_each_point_and_rates_get_intervals(ds):
    rows = ds.gb.table()
    assert rows[["n", "FAULT", "status"]].values.tolist() == [
        [100, 0, "ok"],
        [100, 4, "wrong"],
        [200, 0, "ok"],
        [200, 4, "wrong"],
    ]
    assert rows.flops_low[0] == pytest.approx(200 / rows.time_high[0])


def test_selection_works_alike_on_grids_and_trials(ds):
    for layout in (ds, gb.tune(ds, strategy="full")):
        assert statuses(layout.gb.sel(FAULT=4, n=200)) == ["wrong"]
        assert statuses(layout.gb.sel(FAULT=[0])) == ["ok", "ok"]
        with pytest.raises(gb.GpubenchError, match="Unknown value of n 300"):
            layout.gb.sel(n=300)


def test_a_wrong_point_never_wins_and_problems_are_not_rivals(ds):
    assert ds.gb.sel(n=100).gb.best() == {"n": 100, "FAULT": 0}
    with pytest.raises(gb.GpubenchError, match="differ in n"):
        ds.gb.best()
    both = gb.combine([ds, moved(ds, "other")])
    with pytest.raises(gb.GpubenchError, match="differ in device"):
        both.gb.best(by="n")
    assert both.gb.best(by=["device", "n"])["other", 200] == {"n": 200, "FAULT": 0}


def test_combining_fills_gaps_without_changing_types(ds):
    joined = gb.combine([moved(ds.sel(n=[200]), "NVIDIA H100"), ds])
    assert joined.n.values.tolist() == [100, 200]
    assert statuses(joined.sel(device="NVIDIA H100", n=100)) == ["pending", "pending"]
    assert joined.verified.dtype == bool
    np.testing.assert_array_equal(joined.sel(device=ds.device.item()).time_samples, ds.time_samples)


def test_combining_keeps_sizes_in_order_and_each_applications_own_parameters():
    runs = [(FW, "small"), ("beamformer", "tiny"), (FW, "tiny")]
    joined = gb.combine([gb.run(app, {"problem_size": size}, protocol=QUICK) for app, size in runs])
    assert joined.status.dims == ("app", "problem_size")
    assert joined.problem_size.values.tolist() == ["tiny", "small"]
    assert joined.n.sel(app=FW).values.tolist() == [80, 240]
    assert joined.nbeams.sel(app=FW).item() == "not applicable"
    assert joined.launches.sel(
        app="beamformer", problem_size="tiny"
    ).to_series().dropna().to_dict() == {"beamform": 1}


def test_a_point_measured_twice_is_kept_twice_and_pooled_on_request(ds):
    later = moved(ds, ds.device.item())
    later = later.assign(time=3 * ds.time, time_low=3 * ds.time_low, time_high=3 * ds.time_high)
    joined = gb.combine([ds, later, ds])
    assert joined.sizes["repeat"] == 2
    pooled, once = joined.gb.table(pooled=True), ds.gb.table()
    np.testing.assert_allclose(
        pooled[["time", "time_low", "time_high"]],
        once[["time", "time_low", "time_high"]] * [2, 1, 3],
    )


def test_a_failure_in_one_repeat_spoils_the_point(ds):
    failed = moved(ds, ds.device.item()).assign(status=xr.full_like(ds.status, "crashed"))
    pooled = gb.combine([ds, failed]).gb.table(pooled=True)
    assert pooled.time.isna().all()
    assert not pooled.verified.any()


def test_unlike_measurements_are_not_silently_called_repeats(ds):
    edited = moved(ds, ds.device.item()).assign(source_hash=xr.full_like(ds.source_hash, "other"))
    with pytest.warns(gb.GpubenchWarning, match="different source_hash"):
        gb.combine([ds, edited])
    labelled = gb.combine([ds.assign_coords(version="old"), edited.assign_coords(version="new")])
    assert labelled.version.values.tolist() == ["old", "new"]
    assert gb.combine([ds, ds.assign_coords(cache="cold")]).sizes["cache"] == 2


def test_results_that_name_no_device_are_not_silently_one_devices(ds):
    with pytest.warns(gb.GpubenchWarning, match="name no device"):
        gb.combine([moved(ds, "", 1), moved(ds, "", 2).assign(time=2 * ds.time)])


def test_labels_survive_load_merge_and_save(ds, tmp_path):
    short = round_trip(moved(ds, "cpu"), tmp_path)
    merged = xr.concat([short, moved(ds, "NVIDIA H100")], "device", data_vars="all")
    for joined in (merged, gb.combine([short, moved(ds, "NVIDIA H100")])):
        assert round_trip(joined, tmp_path).device.values.tolist() == ["cpu", "NVIDIA H100"]


def test_awkward_names_labels_and_attributes_round_trip_exactly(ds, tmp_path):
    odd = ds.assign({"GB/s": ds.bandwidth / 1e9, "note": ("n", np.array(["a\0b", np.nan], object))})
    odd = odd.assign_coords(FAULT=np.array([2**70, "four"], object), flag=True)
    odd.attrs = {"none": None, "yes": True, "nested": {1: ("a", [2**70])}, "one": ["x"], "µ": "\0"}
    odd.time.attrs["array"] = np.arange(3, dtype="f4")
    loaded = round_trip(odd, tmp_path)
    assert loaded.attrs == odd.attrs
    assert loaded.attrs["yes"] is True


def test_results_with_nothing_measured_or_one_point_round_trip(ds, tmp_path):
    with pytest.warns(gb.GpubenchWarning):
        round_trip(gb.run(saxpy(), {"WG": [0]}), tmp_path)
    round_trip(ds.isel(n=0, FAULT=0), tmp_path)


def test_plain_xarray_opens_the_file(ds, tmp_path):
    gb.save(ds, tmp_path / "results.nc")
    with xr.open_dataset(tmp_path / "results.nc") as plain:
        assert statuses(plain) == statuses(ds)
        assert plain.time.units == "s"


def test_a_failed_save_leaves_the_old_file_whole(ds, tmp_path, monkeypatch):
    round_trip(ds, tmp_path)
    with pytest.raises(gb.GpubenchError, match="Cannot save"):
        gb.save(ds.assign_attrs(bad=object()), tmp_path / "results.nc")

    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(gb.GpubenchError, match="No space left"):
        gb.save(ds.isel(n=0), tmp_path / "results.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["results.nc"]
    assert gb.load(tmp_path / "results.nc").identical(ds)


def test_a_newer_or_damaged_file_is_refused(ds, tmp_path):
    path = tmp_path / "results.nc"
    gb.save(ds, path)
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:3000])
    with h5py.File(path, "r+") as file:
        file.attrs["gpubench_format"] = 99
    for name, cause in {
        "results.nc": "format 99.*Upgrade",
        "cut.nc": "cut short",
        "no.nc": "No such",
    }.items():
        with pytest.raises(gb.GpubenchError, match=cause):
            gb.load(tmp_path / name)


def test_results_stay_usable_after_xarrays_own_operations(ds, tmp_path):
    other = gb.run(saxpy(), {"n": [200, 300], "FAULT": [0, 4]}, protocol=QUICK)
    stacked = xr.concat([ds, other], "n", data_vars="all", join="outer")
    assert stacked.gb.sel(n=300).n == 300
    assert stacked.gb.sel(n=200).sizes["n"] == 2

    masked = gb.combine([ds.where(ds.n > 100), other.sel(n=[300])])
    assert masked.verified.dtype == bool
    assert statuses(masked) == ["ok", "wrong"] * 2

    unlabelled = xr.concat([ds, ds], "version", data_vars="all")
    assert len(unlabelled.gb.table(pooled=True)) == 8
    gb.save(xr.concat([ds, ds], pd.Index(["a", "b"], name="v"), data_vars="all"), tmp_path / "v.nc")
    assert gb.load(tmp_path / "v.nc").v.values.tolist() == ["a", "b"]

    for part in (ds.squeeze(), ds.isel(sample=0), ds.drop_dims(["sample", "kernel"])):
        assert gb.combine([part, other.sel(n=[300])]).time.count() == 3
    with pytest.raises(gb.GpubenchError, match="pooled=True"):
        ds.mean("n").gb.table()


def test_other_inputs_or_another_build_are_not_silently_repeats():
    plain = gb.run(saxpy(), protocol=QUICK)
    changes = {"inputs_hash": {"args": saxpy_arguments(10)}, "build_hash": {"options": "-w"}}
    for name, change in changes.items():
        other = gb.run(saxpy(**change), protocol=QUICK)
        with pytest.warns(gb.GpubenchWarning, match=f"different {name}"):
            gb.combine([plain, other])
