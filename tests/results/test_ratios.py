"""Verdicts from rounds, on made-up numbers."""

import json

import numpy as np
import pytest

import gpubench as gb
from gpubench.results import ratios
from gpubench.results.speedups import speedup_table

JITTER = np.array([1, 1.004, 0.997, 1.002, 0.999, 1.001])
DRIFT = np.array([1, 1.5, 1.1, 1.8, 1.2, 1.4])


@pytest.fixture(scope="module")
def point():
    return gb.recorded("h100_floyd_warshall").sel(variant="tuned", n=256)


def in_rounds(point, medians, start, *, fastest=None, calibration=1.0, step=1):
    time = float(np.median(medians))
    rounds = {
        "time": time,
        "median": list(medians),
        "fastest": list(0.99 * medians if fastest is None else fastest),
        "calibration": [calibration] * 6,
        "moment": [start + step * number for number in range(6)],
    }
    ends = {"time_low": min(medians), "time_high": max(medians)}
    fields = {"time": time, "time_rounds": json.dumps(rounds), "measured_at": start, **ends}
    return point.assign(**fields, device_kind="cpu")


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.25, "slower"), (1.047, "slower"), (1.01, "same"), (0.9, "faster")]
)
def test_two_steady_runs_decide_on_any_kind_of_device(point, factor, verdict):
    old, new = in_rounds(point, JITTER, 0.0), in_rounds(point, factor * JITTER, 1e3)
    assert gb.compare(old, new).verdict.item() == verdict


def test_a_slower_machine_is_not_slower_code(point):
    old = in_rounds(point, JITTER, 0.0)
    result = gb.compare(old, in_rounds(point, 1.25 * JITTER, 1e3, calibration=1.3))
    assert result.verdict.item() == "ambiguous" and "during the new run" in result.message.item()
    assert gb.compare(old, in_rounds(point, 2 * JITTER, 1e3, calibration=1.3)).verdict == "slower"
    crowded = in_rounds(point, 1.5 * JITTER, 1e3, fastest=JITTER)
    assert gb.compare(old, crowded).verdict.item() == "ambiguous"


def test_a_result_without_rounds_is_taken_to_vary_as_its_partner_does(point):
    old = in_rounds(point, JITTER, 0.0).drop_vars(["time_rounds", "time_samples"])
    assert gb.compare(old, in_rounds(point, 1.25 * JITTER, 1e3)).verdict.item() == "slower"
    assert gb.compare(old, in_rounds(point, 1.25 * DRIFT, 1e3)).verdict.item() == "ambiguous"


def test_rounds_in_turns_cancel_drift_in_comparisons_and_speedups_alike(point):
    old = in_rounds(point, DRIFT, 0.0, step=2).assign_coords(variant="old")
    new = in_rounds(point, 1.1 * DRIFT * JITTER, 1.0, step=2).assign_coords(variant="new")
    with pytest.warns(gb.GpubenchWarning, match="differ in variant"):
        result = gb.compare(old, new)
    assert (result.verdict.item(), result.in_turns.item()) == ("slower", True)
    assert result.ratio_high / result.ratio_low < 1.02
    row = speedup_table(gb.combine([old, new]), "old").set_index("variant").loc["new"]
    expected = [1 / result[name].item() for name in ("ratio", "ratio_high", "ratio_low")]
    assert [row.speedup, row.speedup_low, row.speedup_high] == pytest.approx(expected)


def test_stopping_at_the_first_verdict_keeps_the_error_rate_of_a_whole_sweep():
    rng, points, false = np.random.default_rng(0), 5, 0
    for sweep in rng.standard_t(2, (100, points, 30, 2)) * 0.1:  # disturbances have long tails
        looks = (
            ratios.ratio_in_turns([ratios.Turn(*turn) for turn in turns[:count]], points)
            for turns in sweep.tolist()
            for count in range(3, 31)
        )
        false += any(ratios.verdict_of(ratio, 0) != "ambiguous" for ratio in looks)
    assert false <= 2
