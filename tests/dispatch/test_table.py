"""What a table chooses, and what it says of its choices."""

import itertools
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, exit_status

import gpubench as gb
from gpubench.dispatch import building

TIMES = {100: {1: 1, 4: 2, 16: 4}, 10_000: {1: 3, 4: 1, 16: 1.1}, 10**6: {1: 9, 4: 2, 16: 1}}


def chosen(table, *sizes, **more):
    return [table.choose(n=n, **more)["WG"] for n in sizes]


def test_the_nearest_size_is_that_with_the_least_ratio(table_of):
    table = table_of({100: {1: 1}, 10_000: {4: 1}, 10**6: {16: 1}})
    assert chosen(table, 0, 100, 999, 1001, 10**5 + 1, 10**30) == [1, 1, 1, 4, 16, 16]


def test_between_two_sizes_the_losses_at_both_count(table_of):
    # At 1,536 the shares are 0.4 and 0.6, so WG=1 is expected to lose 9%, and WG=4 24%.
    table = table_of({1024: {1: 1, 4: 1.6}, 2048: {1: 1.15, 4: 1}})
    assert chosen(table, 1536, 1700, 1800, 2048, 3000) == [1, 1, 4, 4, 4]


def test_a_stand_in_at_one_size_keeps_its_loss_at_the_others(table_of):
    times = {512: {1: 1, 2: 2, 4: 3}, 1024: {4: 1, 2: 1.03, 1: 1.08}}
    assert chosen(table_of(times, constraints=["n % WG == 0"]), 768) == [1]


def test_the_runner_up_serves_where_a_constraint_rules_out_the_winner(table_of):
    table = table_of({64: {1: 3, 4: 2, 16: 1}}, constraints=["n % WG == 0"])
    assert chosen(table, 48, 52, 53) == [16, 4, 1]
    with pytest.raises(gb.GpubenchError, match=r"suits n=53: each is ruled out"):
        table_of({64: {4: 2, 16: 1}}, constraints=["n % WG == 0"]).choose(n=53)


def test_a_configuration_that_failed_nearby_is_not_chosen(table_of):
    worked = {1: 2, 4: 1}
    table = table_of({10: worked, 1000: worked, 10**6: {1: 2, 4: "crashed"}})
    assert chosen(table, 999, 1000, 1001, 10**7) == [4, 4, 1, 1]
    table = table_of({1000: worked, 1500: {1: 2, 4: "wrong"}})
    assert chosen(table, 300, 900) == [4, 1]


def test_a_point_that_a_known_constraint_excluded_is_no_failure(table_of):
    times = {1000: {1: 2, 4: 1}, 1001: {1: 2, 4: "invalid"}}
    assert chosen(table_of(times, constraints=["n % WG == 0"]), 996, 997) == [4, 1]
    assert chosen(table_of(times), 996) == [1]


def test_results_without_their_constraints_are_trusted_little_and_say_so(table_of):
    worked = {1: 2, 4: 1}
    table = table_of({7: {1: 1, 4: "invalid"}, 100: worked, 10**4: worked}, constraints=None)
    assert chosen(table, 10**4) == [4]
    with pytest.warns(gb.GpubenchWarning, match="do not record their constraints"):
        assert chosen(table, 10**4 + 1) == [1]
    assert "do not record their constraints" in table.export(format="c")


def test_an_unknown_device_gets_what_did_best_across_the_known_ones(table_of):
    devices = {
        "A (CUDA)": {64: {1: 1, 2: 1.2, 4: 9, 8: 1.01}},
        "B": {64: {1: 90, 2: 11, 4: 10, 8: 10.1}},
        "C": {64: {1: 1, 2: 1, 4: 1, 8: "wrong"}},
    }
    table = table_of(devices=devices)
    assert chosen(table, 64, device="A") + chosen(table, 70, device="B") == [1, 4]
    with pytest.warns(gb.GpubenchWarning, match="'D' was not tuned.* across 'A .CUDA.', 'B'"):
        assert chosen(table, 70, device="D") == [2]
    with pytest.warns(gb.GpubenchWarning, match="No device was named"):
        assert chosen(table, 70) == [2]
    assert table.losses().loss.iloc[-1] == pytest.approx((1.2 * 1.1) ** (1 / 3) - 1)


def test_text_must_match_and_what_never_varied_may_be_left_out(results):
    rows = [
        {"n": 8, "k": 3, "kind": kind, "WG": WG, "time": 1 + ((WG == 1) == (kind == "a"))}
        for kind in "ab"
        for WG in (1, 2)
    ]
    table = results(rows).gb.dispatch(problem=["n", "k", "kind"], constraints=[])
    assert chosen(table, 9, kind="a") + chosen(table, 9, kind="b", k=4) == [2, 1]
    for wrong in ({"kind": "c"}, {}, {"kind": "a", "m": 1}, {"kind": "a", "k": "3"}):
        with pytest.raises(gb.GpubenchError, match=r"not tuned for problems like .* kind=a"):
            table.choose(n=9, **wrong)
    for size in (1.5, math.nan, math.inf):
        with pytest.raises(gb.GpubenchError, match="is no size"):
            table.choose(n=size, kind="a")


def test_the_one_configuration_that_loses_least_need_win_nowhere(table_of):
    table = table_of({1: {1: 1, 2: 1.1, 4: 5}, 9: {1: 5, 2: 1.2, 4: 1}}, max_configs=1)
    assert table.configurations == [{"WG": 2}]
    np.testing.assert_allclose(table.losses().loss, [0.1, 0.2])
    assert "20.0%" in repr(table) and "20.0%" in table._repr_html_()


@pytest.mark.parametrize("most_sets", [building.MOST_SETS, 0])
def test_the_few_that_are_kept_are_the_best_few(table_of, monkeypatch, most_sets):
    monkeypatch.setattr(building, "MOST_SETS", most_sets)
    times = 1 + np.random.default_rng(0).random((7, 12))
    table = table_of({n + 1: dict(enumerate(row)) for n, row in enumerate(times)}, max_configs=3)
    best = min(itertools.combinations(range(12), 3), key=lambda s: times[:, s].min(axis=1).prod())
    assert {each["WG"] for each in table.configurations} == set(best)


def test_a_loss_that_was_not_measured_is_missing(table_of):
    with pytest.warns(gb.GpubenchWarning, match="For 1 of the tuned problems"):
        table = table_of({1: {1: 1}, 2: {1: 1}, 9: {4: 1}}, max_configs=1)
    assert table.losses().WG.tolist() == [1, 1, 1]
    assert table.losses().loss.isna().tolist() == [False, False, True]


@pytest.mark.slow
def test_the_plot_outlines_each_choice_among_what_the_others_lose(table_of):
    (ax,) = table_of(TIMES | {7: {1: 1, 4: "wrong"}}).plot().axes
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["7", "100", "10000", "1000000"]
    assert {"failed", "10%", "9\N{MULTIPLICATION SIGN}"} <= {text.get_text() for text in ax.texts}
    outlined = [patch.get_center().round().tolist() for patch in ax.patches if patch.get_ec()[3]]
    assert outlined == [[0, 0], [1, 0], [2, 1], [3, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_configs": 0}, "max_configs=0"),
        ({"problem": ["m"]}, "Unknown parameter 'm'"),
        ({"problem": "n"}, "must be a list"),
        ({"constraints": "n > 1"}, "must be a list"),
        ({"problem": ["n"], "constraints": ["n > 1"]}, "No configuration both worked"),
        ({"metric": "joy"}, "Unknown metric 'joy'"),
        ({"protocol": QUICK}, "Give the workload too"),
    ],
)
def test_a_bad_request_is_refused_in_words(results, options, message):
    with pytest.raises(gb.GpubenchError, match=message):
        results([{"n": 1, "WG": 1, "time": 1}]).gb.dispatch(**options)


@pytest.mark.slow
def test_a_table_is_of_one_application_and_knows_its_presets():
    suite = gb.recorded("h100_suite")
    with pytest.raises(gb.GpubenchError, match="differ in app"):
        suite.gb.dispatch()
    fft = suite.gb.sel(app="fft")
    best = fft.gb.sel(problem_size="small").gb.best()
    assert fft.gb.dispatch().choose(problem_size="small").items() <= best.items()


@pytest.mark.slow
def test_another_variants_default_does_not_split_a_configuration():
    ds = gb.load(Path(__file__).parents[2] / "benchmarks/spaces/cpu_crc.nc")
    assert len(set(ds["chunk"].values.ravel())) > 1  # which the variant `tuned` does not read
    table = ds.gb.dispatch(max_configs=1)
    assert "chunk" not in table.configurations[0] and table.losses().loss.notna().all()


def test_the_command_writes_a_table(results, tmp_path, capsys):
    ds = results([{"n": 8, "WG": 1, "time": 2}, {"n": 8, "WG": 4, "time": 1}])
    gb.save(ds, tmp_path / "a.nc")
    line = f"dispatch {tmp_path}/a.nc --problem n --constraint 'n % WG == 0' -o {tmp_path}/t.json"
    assert exit_status(line) == 0 and "0.0%" in capsys.readouterr().out
    assert chosen(gb.load(tmp_path / "t.json"), 12, 13) == [4, 1]


def test_the_table_imports_without_xarray():
    code = "import sys, gpubench.dispatch.table; assert not {'xarray', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


# Measured, with times that a program prints


def printing(**fields):
    """Its time is least where WG is n / 10."""
    script = "echo time $(( 1 + ($1 - 10 * $2) * ($1 - 10 * $2) ))"
    argv = ["sh", "-c", script, "sh", "{n}", "{WG}"]
    return gb.Command(argv, parse={"time": r"time (\d+)"}, time_unit="ns", problem=["n"], **fields)


def test_the_constraints_of_a_space_and_a_workload_outlast_saving(tmp_path):
    space = gb.Space({"n": [40, 80], "WG": [1, 4, 8]}, [lambda n, WG: WG < 8 or n < 100])
    ds = gb.tune(printing(constraints=["n % WG == 0"]), space, protocol=QUICK)
    gb.save(ds, tmp_path / "a.nc")
    for each in (ds, gb.load(tmp_path / "a.nc")):
        assert chosen(each.gb.dispatch(), 40, 41, 88, 84, 104) == [4, 1, 8, 4, 4]


@pytest.mark.slow
def test_a_constraint_with_no_expression_is_called_while_it_is_at_hand(tmp_path):
    space = gb.Space({"n": 40, "WG": [1, 4]}, [lambda n, WG: WG == 1 or str(n).endswith("0")])
    ds = gb.run(printing(), space, protocol=QUICK)
    assert chosen(ds.gb.dispatch(), 50, 51) == [4, 1]
    gb.save(ds, tmp_path / "a.nc")
    loaded = gb.load(tmp_path / "a.nc")
    assert chosen(loaded.gb.dispatch(), 40, 50) == [4, 1]
    assert "only where it was measured" in loaded.gb.dispatch().notes[-1]
    assert chosen(loaded.gb.dispatch(constraints=["WG == 1 or n % 10 == 0"]), 50, 51) == [4, 1]


@pytest.mark.slow
def test_the_workload_measures_the_missing_pairs_that_the_constraints_allow():
    points = [{"n": 20, "WG": 2}, {"n": 30, "WG": 3}, {"n": 60, "WG": 6}]
    space = gb.Space.from_points(points).where(lambda n, WG: WG < 6 or n > 30)
    ds = gb.run(printing(), space, protocol=QUICK)
    table = ds.gb.dispatch(max_configs=1, workload=printing())
    assert table.configurations == [{"WG": 3}]
    np.testing.assert_allclose(table.losses().loss, [100, 0, 900])
    with pytest.raises(gb.GpubenchError, match="not the sh that these results measured"):
        ds.gb.dispatch(workload=printing(name="other"))
    with pytest.warns(gb.GpubenchWarning, match="far away is not here"):
        ds.assign_coords(device="far away").gb.dispatch(workload=printing())
