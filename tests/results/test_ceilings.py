"""Rates that the device cannot reach."""

import dataclasses

import pytest
from support import QUICK, saxpy

import gpubench as gb
from gpubench.api.files import recordings
from gpubench.core.record import Estimate, Record
from gpubench.results.ceilings import impossible_rate

COUNTS = ["operations", "bytes_read", "bytes_written", "footprint"]


def device(name, kind, units):
    return dataclasses.replace(gb.devices()[0], name=name, kind=kind, compute_units=units)


@pytest.mark.parametrize(("count", "rate"), [("operations", "flops"), ("bytes_read", "bandwidth")])
def test_a_rate_above_the_ceiling_is_said_to_be_so(count, rate):
    kernel = saxpy(**{count: lambda claimed: claimed})
    with pytest.warns(gb.GpubenchWarning, match=f"1 point.*{rate} of .* above the device's ceil"):
        ds = gb.run(kernel, {"claimed": [1e3, 1e18]}, device="cpu", protocol=QUICK)
    assert ds.message.values[0] == "" and f"{count}=" in ds.message.values[1]


@pytest.mark.parametrize(
    ("moved", "footprint", "is_flagged"), [(4e9, 4e9, True), (4e7, 4e7, False), (4e9, 4e7, False)]
)
def test_only_data_beyond_the_caches_is_held_to_the_memorys_rate(moved, footprint, is_flagged):
    record = Record(
        time=Estimate(moved / 5e12), bytes_read=moved, bytes_written=0, footprint=footprint
    )
    card = device("NVIDIA H100 80GB HBM3 (CUDA)", "gpu", 132)
    assert bool(impossible_rate(record, card)) == is_flagged


@pytest.mark.parametrize("name", recordings())
def test_no_recorded_point_is_above_its_ceiling(name):
    ds = gb.recorded(name)
    rows = ds.gb.table(["time", *COUNTS]).query("status == 'ok'")
    kind = "gpu" if name.startswith(("h100", "h200")) else "cpu"
    # A CPU is taken to have one core, which is the strictest.
    for each in (
        device(rows.device.iloc[0], kind, 132 if kind == "gpu" else 1),
        device("unknown", kind, 132),
    ):
        for row in rows.to_dict("records"):
            counts = {count: row[count] for count in COUNTS}
            assert not impossible_rate(Record(time=Estimate(row["time"]), **counts), each)
