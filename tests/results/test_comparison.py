"""gb.compare and gb.combine, on recorded points with made-up times."""

import json
import math
import warnings

import numpy as np
import pytest

import gpubench as gb
from gpubench.results.layout import to_trials

pytestmark = pytest.mark.filterwarnings("error::gpubench.GpubenchWarning")
TIMES = ("time", "time_low", "time_high", "time_samples")


@pytest.fixture(scope="module")
def ladder():
    """Without its rounds, which made-up times would contradict."""
    ds = gb.recorded("h100_floyd_warshall").drop_vars("time_rounds")
    return ds.sel(variant=["baseline", "tuned"], n=[256, 512, 1024])


@pytest.fixture(scope="module")
def on_cpu(ladder):
    return ladder.assign(device_kind=ladder.device_kind.where(False, "cpu"))


def later(ds, factor=1.0, seconds=1000):
    scaled = {name: ds[name] * factor for name in TIMES}
    return ds.assign(**scaled, measured_at=ds.measured_at + seconds)


def verdicts(result):
    return set(result.verdict.values.ravel())


def test_the_ratio_is_new_over_old_on_the_results_own_grid(ladder):
    factors = ladder.n.copy(data=[1.25, 0.5, 1.03])
    result = gb.compare(ladder, later(ladder, factors).isel(n=[2, 0, 1]))
    assert result.ratio.dims == ladder.time.dims
    np.testing.assert_allclose(result.ratio.sel(variant="tuned"), factors)
    np.testing.assert_allclose(result.old_time, ladder.time)
    assert ((result.ratio_low < result.ratio) & (result.ratio < result.ratio_high)).all()
    assert result.verdict.sel(variant="tuned").values.tolist() == ["slower", "faster", "ambiguous"]


def test_one_run_on_a_cpu_proves_only_a_large_change(on_cpu):
    result = gb.compare(on_cpu, later(on_cpu, 1.25))
    assert verdicts(result) == {"ambiguous"}
    assert "A single round" in result.message.values.flat[0]
    assert verdicts(gb.compare(on_cpu, later(on_cpu, 2))) == {"slower"}


def alternating(ds, factor):
    """Six turns, between which the machine drifts by far more than the factor."""
    drift = [1, 1.5, 1.1, 1.8, 1.2, 1.4]
    olds = [later(ds, d, 1000 * turn) for turn, d in enumerate(drift)]
    news = [later(old, factor * (1 + 0.01 * (-1) ** turn), 1) for turn, old in enumerate(olds)]
    return gb.combine(olds), gb.combine(news)


def test_turns_cancel_drift_and_separate_runs_do_not(on_cpu):
    point = on_cpu.isel(variant=0, n=0)
    old, new = alternating(point, 1.1)
    result = gb.compare(old, new)
    assert (result.verdict.item(), result.in_turns.item()) == ("slower", True)
    assert result.ratio.item() == pytest.approx(1.1 * math.sqrt(0.99 * 1.01))
    assert verdicts(gb.compare(old, new, threshold=0.2)) == {"same"}
    apart = gb.compare(old, later(new, seconds=1e5))
    assert (apart.verdict.item(), apart.in_turns.item()) == ("ambiguous", False)
    assert "measure both in turns" in apart.message.item()


def test_a_disturbed_median_is_no_regression(ladder):
    old = ladder.isel(variant=1, n=0)
    new = later(old, 3)
    new["time_samples"][:5] = old.time.item()
    new["time_samples"][20:] = np.nan
    result = gb.compare(old, new)
    assert (result.ratio.item(), result.verdict.item()) == (pytest.approx(3), "ambiguous")


@pytest.mark.parametrize("repeats", [1, 3, 12])
def test_simulated_drift_is_rarely_called_a_change(on_cpu, repeats):
    rng = np.random.default_rng(repeats)

    def run():
        levels = np.exp(rng.normal(0, 0.05) + rng.normal(0, 0.12, repeats))
        return 0.01 * levels[:, None] * (1 + rng.exponential(0.05, (repeats, 20)))

    def results(samples, start):
        point = on_cpu.isel(variant=0, n=0).drop_dims(["sample", "kernel"])
        ds = point.expand_dims(case=range(len(samples)), repeat=range(repeats))
        ds["time_samples"] = ("case", "repeat", "sample"), samples
        time = ds.time_samples.median("sample")
        return ds.assign(time=time, time_low=time * np.nan, measured_at=start + ds["repeat"])

    old, new = np.array([(run(), run()) for _ in range(150)]).swapaxes(0, 1)
    result = gb.compare(results(old, 0), results(new, 1000))
    assert result.ratio.count() == 150
    assert result.verdict.isin(["faster", "slower"]).mean() < 0.05


def test_a_subset_joins_and_the_rest_is_listed(ladder):
    with pytest.warns(
        gb.GpubenchWarning, match="4 unmatched point.* old .*variant=baseline, n=256"
    ):
        result = gb.compare(ladder, later(ladder.sel(variant="tuned", n=[512, 1024]), 2))
    assert result.n.values.tolist() == [512, 1024]
    assert (len(result.only_old), result.only_new) == (4, [])


def test_trials_join_a_grid_and_pending_points_are_not_paired(ladder):
    trials = to_trials(later(ladder, 2))
    trials = trials.isel(trial=slice(None, None, -1)).copy(deep=True)
    trials["status"][0] = "pending"
    with pytest.warns(gb.GpubenchWarning, match="unmatched"):
        result = gb.compare(ladder, trials)
    assert result.sizes == {"trial": trials.sizes["trial"] - 1}
    np.testing.assert_allclose(result.ratio, 2)


def test_other_problems_and_applications_are_not_paired(ladder):
    with pytest.raises(gb.GpubenchError, match=r"no n in common.*on=\["):
        gb.compare(ladder.sel(n=256), ladder.sel(n=512))
    suite = gb.recorded("h100_suite").sel(problem_size="tiny")
    with pytest.raises(gb.GpubenchError, match="No point is in both"):
        gb.compare(suite.sel(app="fft"), suite.sel(app="srad"))


def test_on_names_the_labels_that_must_agree(ladder):
    with pytest.warns(gb.GpubenchWarning, match=r"differ in variant \(baseline against tuned\)"):
        result = gb.compare(ladder.sel(variant="baseline"), ladder.sel(variant="tuned"), on="n")
    np.testing.assert_allclose(result.ratio, ladder.time[1] / ladder.time[0])
    with pytest.raises(gb.GpubenchError, match=r"differ in variant.*Add 'variant' to `on`"):
        gb.compare(ladder, ladder, on=["n"])
    with pytest.raises(gb.GpubenchError, match="Unknown shared label 'm'"):
        gb.compare(ladder, ladder, on="m")


def test_another_device_or_protocol_is_warned_of(ladder):
    text = json.dumps(json.loads(ladder.protocol.values.flat[0]) | {"cache": "cold"})
    new = ladder.assign(protocol=ladder.protocol.where(False, text)).assign_coords(device="A100")
    message = r"device \(.* against A100\), the protocol's cache \(warm against cold\)"
    with pytest.warns(gb.GpubenchWarning, match=message):
        assert gb.compare(ladder, later(new)).ratio.size == 6


def test_a_failed_point_has_no_ratio(ladder):
    new = later(ladder).copy(deep=True)
    new["status"][0, 0], new["message"][0, 0] = "wrong", "Element 7 differs."
    row = gb.compare(ladder, new).gb.table().iloc[0]
    assert np.isnan([row.ratio, row.new_time]).all()
    assert (row.verdict, row.old_status, row.new_status) == ("ambiguous", "ok", "wrong")
    assert row.message == "The new point is wrong and has no time. Element 7 differs."


def test_a_comparison_is_saved_and_exported(ladder, tmp_path):
    result = gb.compare(ladder, later(ladder, 2))
    gb.save(result, tmp_path / "c.nc")
    assert gb.load(tmp_path / "c.nc").identical(result)
    assert result.gb.export(format="markdown").count("2.00 |") == 6
    with pytest.raises(gb.GpubenchError, match="A comparison has no t4 form"):
        result.gb.export(format="t4")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"new": "b.nc"}, "Open a file with gb.load"), ({"threshold": -1}, "must be a fraction")],
)
def test_bad_arguments_are_refused(ladder, arguments, message):
    with pytest.raises(gb.GpubenchError, match=message):
        gb.compare(**{"old": ladder, "new": ladder} | arguments)


def elsewhere(ds, host, driver):
    return ds.assign(host=ds.host.where(False, host), driver=ds.driver.where(False, driver))


def test_machines_with_one_device_name_combine_with_nothing_lost(ladder, tmp_path):
    parts = [elsewhere(ladder, "one", "1"), elsewhere(ladder, "a-longer-name", "2.0.1")]
    with pytest.warns(gb.GpubenchWarning, match=r"different (host|driver).*machine='a'"):
        gb.save(gb.combine(parts), tmp_path / "both.nc")
    both = gb.load(tmp_path / "both.nc")
    for repeat, part in enumerate(parts):
        for name in ("host", "driver", "time", "protocol", "source_hash", "measured_at"):
            np.testing.assert_array_equal(both[name].sel(repeat=repeat), part[name])


def test_a_label_keeps_machines_apart(ladder):
    parts = [elsewhere(ladder, "one", "1"), later(elsewhere(ladder, "b", "2"), 2)]
    both = gb.combine([part.assign_coords(machine=part.host.values.flat[0]) for part in parts])
    assert set(both.driver.sel(machine="b").values.flat) == {"2"}
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(
            gb.compare(both.sel(machine="one"), both.sel(machine="b")).ratio, 2
        )


def test_combining_says_when_an_attribute_is_lost(ladder):
    parts = [ladder.isel(n=[index]).assign_attrs(site=site) for index, site in enumerate("ab")]
    with pytest.warns(gb.GpubenchWarning, match="differ in the attribute 'site'"):
        assert gb.combine(parts).site == "a"


def test_no_version_always_goes_first():
    """A fixed order made a kernel differ from its own copy at a sixth of all points."""
    versions = {name: gb.Function(sum, setup=lambda: ([1],)) for name in "ab"}
    ds = gb.run(versions, protocol=gb.Protocol(repeats=4, samples=1, warmup=0))
    assert len(set(ds.measured_at.argmin("variant").values)) > 1
    assert gb.compare(ds.sel(variant="a"), ds.sel(variant="b")).in_turns
