import math
import types

import numpy as np
import pytest
import support
from support import QUICK, saxpy, statuses

import gpubench as gb

# WORK is how long the kernel dawdles: enough to rank it on any machine.
DAWDLING = """
__kernel void saxpy(__global float *y, __global const float *x, float a, int n) {
    int i = get_global_id(0);
    if (i >= n || (CHEAT && i == 7)) return;
    volatile int waste = 0;
    while (!CHEAT && waste < WORK) waste++;
    y[i] += a * x[i];
}
"""
BRIEF = gb.Protocol(budget=0.05, warmup=0)
pytestmark = pytest.mark.filterwarnings("ignore:The winner is statistically tied")


def one_build(**changes):
    """Any parameters, and yet nothing new to compile."""
    return saxpy(defines={}, **changes)


def counted(ds):
    return int(ds.search_step.count())


@pytest.fixture(scope="module")
def recorded():
    space = gb.Space({"a": range(8), "b": range(8)}, [lambda a, b: a != b])
    ds = gb.run(one_build(), space, protocol=QUICK)
    return ds.assign(time=ds.time * 0 + 1 + (ds.a - 5) ** 2 + (ds.b - 2) ** 2)


def test_the_fastest_right_configuration_wins_after_a_second_measurement():
    params = {"WORK": [10_000, 0, 3000], "CHEAT": [False, True]}
    ds = gb.tune(saxpy(DAWDLING), params, protocol=BRIEF)
    assert ds.status.dims == ("trial",)
    assert statuses(ds.gb.sel(CHEAT=True)) == ["wrong"] * 3
    assert ds.gb.best() == {"WORK": 0, "CHEAT": False}
    assert (ds.finalist == ds.verified).all()
    assert ds.gb.grid().status.dims == ("WORK", "CHEAT")


def test_faults_do_not_end_a_search_and_points_the_device_refuses_are_free():
    params = {"FAULT": [support.BUILD_ERROR, support.WILD_WRITE, 0], "WG": [1 << 20, 64]}
    ds = gb.tune(saxpy(), params, strategy="full", budget=3, protocol=QUICK)
    assert [s for s in statuses(ds) if s != "invalid"] == ["build_failed", "crashed", "ok"]
    assert "does not compile" in ds.gb.sel(FAULT=1, WG=64).message.item()
    assert counted(ds) == 3


def test_a_trial_whose_outputs_stay_on_the_device_is_still_checked():
    ds = gb.tune(
        saxpy(), {"FAULT": [0, 8, support.SKIPS_ONE, support.PAST_THE_END]}, protocol=QUICK
    )
    assert statuses(ds) == ["ok", "ok", "wrong", "wrong"]


def test_each_problem_has_its_own_search_and_winner():
    ds = gb.tune(one_build(), {"n": [10, 20], "a": range(9)}, budget=4, protocol=QUICK)
    assert ds.n.values.tolist() == [10] * 4 + [20] * 4
    with pytest.raises(gb.GpubenchError, match=r"best\(by='n'\)"):
        ds.gb.best()
    assert {n: winner["n"] for n, winner in ds.gb.best(by="n").items()} == {10: 10, 20: 20}


def test_a_fixed_number_of_samples_holds_for_finalists_too():
    ds = gb.tune(one_build(), {"a": range(7)}, protocol=gb.Protocol(samples=8, warmup=0))
    assert (ds.time_samples.count("sample") == 8).all()
    assert ds.finalist.sum() >= 5


def test_equal_configurations_are_reported_as_a_tie(recorded):
    exact = recorded.assign(time_low=recorded.time - 0.1, time_high=recorded.time + 0.1)
    assert not gb.tune(exact, strategy="full").tied.any()
    blurred = recorded.assign(time_low=recorded.time - 0.5, time_high=recorded.time + 1.1)
    ds = gb.tune(blurred, strategy="full")
    assert sorted(ds.time[ds.tied].values) == [1, 2, 2, 2, 2]
    with pytest.warns(gb.GpubenchWarning, match="tied with 4 other"):
        assert ds.gb.best() == {"a": 5, "b": 2}


def test_a_lucky_trial_cannot_beat_the_finalists(recorded):
    ds = gb.tune(recorded, strategy="full")
    assert ds.assign(finalist=ds.time > 4).gb.best() != ds.gb.best()


@pytest.mark.parametrize("strategy", ["auto", "random", "annealing", "pso", "genetic"])
def test_a_replay_spends_its_budget_on_distinct_points_as_its_seed_decides(recorded, strategy):
    def tried(seed):
        ds = gb.tune(recorded, strategy=strategy, budget=20, seed=seed)
        assert set(statuses(ds)) == {"ok"}
        return list(zip(ds.a.values.tolist(), ds.b.values.tolist(), strict=True))

    assert len(set(tried(1))) == 20
    assert tried(1) == tried(1) != tried(2)


def test_a_replay_can_be_narrowed_and_reports_a_models_error(recorded):
    narrowed = gb.tune(recorded, {"a": [0, 1]}, strategy="full")
    assert narrowed.gb.best() == {"a": 1, "b": 2}
    ds = gb.tune(recorded, strategy=gb.strategies.ModelPrediction(top=3), budget=0.5)
    assert counted(ds) == 28
    assert "linear model's validation error is" in ds.search_note.values[0]


def test_a_strategy_that_raises_keeps_what_it_found(recorded):
    class OneThenOops:
        def begin(self, space, budget, rng):
            self.left = [space.index({"a": 1, "b": 0})]

        def ask(self):
            return self.left.pop()

        def tell(self, index, cost):
            assert cost == 21

    with pytest.warns(gb.GpubenchWarning, match="strategy raised IndexError"):
        assert gb.tune(recorded, strategy=OneThenOops()).gb.best() == {"a": 1, "b": 0}


def test_objectives_run_in_their_natural_direction():
    kernel, params = one_build(operations=lambda a: 1e6 ** (a - 2)), {"a": [1, 3, 2]}
    assert gb.tune(kernel, params, objective="flops", protocol=QUICK).gb.best() == {"a": 3}
    assert gb.tune(kernel, params, objective="operations", protocol=QUICK).gb.best() == {"a": 1}
    ds = gb.tune(kernel, params, objective=lambda time, a: time * 0 + abs(a - 2), protocol=QUICK)
    assert (ds.gb.best(), ds.score.values.tolist()) == ({"a": 2}, [1, 1, 0])
    assert gb.tune(kernel, params, objective="wall_time", protocol=QUICK).wall_time.notnull().all()


def test_two_objectives_give_a_pareto_front(recorded):
    ds = gb.tune(recorded, strategy="full", objective=["time", lambda a: a])
    front = ds.gb.pareto()
    assert front.a.values.tolist() == [5, 4, 3, 2, 2, 1, 0]  # b = 1 and b = 3 are equal
    assert front.time.values.tolist() == [1, 2, 5, 11, 11, 17, 26]
    with pytest.raises(gb.GpubenchError, match="pareto"):
        ds.gb.best()
    live = gb.tune(one_build(), {"a": range(4)}, objective=["time", lambda a: -a], protocol=QUICK)
    assert live.gb.pareto().finalist.any()


def test_a_search_resumes_from_its_journal(tmp_path):
    def search():
        params = {"a": range(10), "b": range(10)}
        return gb.tune(one_build(), params, budget=14, protocol=QUICK, store=tmp_path / "journal")

    assert search().identical(search())


@pytest.mark.slow
def test_a_resumed_search_has_only_the_rest_of_its_time_budget(tmp_path, monkeypatch):
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("gpubench.tuning.screening.time", clock)

    def search(budget, stop_at=math.inf):
        def five_seconds_pass(job):
            clock.now += 5
            if job.progress[0] >= stop_at:
                job.cancel()

        options = {"protocol": QUICK, "store": tmp_path / "journal", "progress": five_seconds_pass}
        return gb.tune(one_build(), {"a": range(20)}, strategy="random", budget=budget, **options)

    assert counted(search("20s", stop_at=4)) == 4  # the first takes no time, so 15 s are spent
    finished = search("20s")
    assert counted(finished) == 5 and search("20s").identical(finished)
    assert counted(search("30s")) == 7
    assert "search_seconds" not in gb.load(tmp_path / "journal")


def test_a_time_budget_ends_a_search_over_a_space_too_large_to_list():
    params = {name: range(100) for name in "abcdef"}
    with pytest.warns(gb.GpubenchWarning, match="1,000,000,000,000 combinations"):
        ds = gb.tune(one_build(), params, strategy="random", budget="0.3s", protocol=QUICK)
    assert ds.verified.all()
    with pytest.raises(gb.GpubenchError, match="too many to list"):
        gb.tune(one_build(), params, strategy="full")


def test_a_remembered_winner_serves_its_own_problem_and_those_nearby_and_says_so():
    app = "floyd_warshall"
    usual = {n: gb.run(app, {"n": n}, protocol=QUICK).block.item() for n in (8, 33)}
    assert 8 not in usual.values()
    gb.tune(app, {"n": 33, "block": [8]}, remember=True, protocol=QUICK)
    try:
        with pytest.warns(gb.GpubenchWarning, match="remembered configuration"):
            ds = gb.run(app, {"n": [33, 34, 8]}, protocol=QUICK)
        assert ds.block.values.tolist() == [8, 8, usual[8]]
        assert ds.remembered.values.tolist() == [True, True, False]
        assert not gb.run(app, {"n": 33, "block": 32}, protocol=QUICK).remembered
    finally:
        assert gb.forget(app) == 1
    assert gb.run(app, {"n": 33}, protocol=QUICK).block == usual[33]


def test_an_application_brings_its_own_values_to_try():
    ds = gb.tune(
        "floyd_warshall", {"n": 9, "simd": True}, strategy="full", budget=2, protocol=QUICK
    )
    np.testing.assert_array_equal(ds.block, [8, 16])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "magic"}, "Unknown strategy 'magic'"),
        ({"budget": 0}, "as a budget"),
        ({"objective": "joy"}, "Unknown objective 'joy'"),
        ({"objective": lambda joy: joy}, "takes 'joy'"),
        ({"objective": ["time", "flops", "bandwidth"]}, "3 objectives"),
        ({"seed": -1}, "seed=-1"),
        ({"remember": True, "objective": ["time", "flops"]}, "no single winner"),
    ],
)
def test_a_bad_search_is_refused_in_words(options, message):
    with pytest.raises(gb.GpubenchError, match=message):
        gb.tune(saxpy(), {"WG": [1, 2]}, **options)


def test_an_objective_that_raises_at_one_point_does_not_end_the_search(recorded):
    with pytest.warns(gb.GpubenchWarning, match="score is NaN where it raised ValueError"):
        ds = gb.tune(recorded, strategy="full", objective=lambda time, a: time + math.log(a))
    assert ds.gb.best() == {"a": 5, "b": 2}


def test_a_point_from_a_run_can_beat_a_searchs_finalists(recorded):
    searched = gb.tune(recorded, {"a": 0}, strategy="full")
    searched = searched.assign(finalist=searched.time < 30)
    assert gb.combine([searched, recorded.sel(a=[5])]).gb.best() == {"a": 5, "b": 2}
    assert searched.where(searched.b > 2, drop=True).gb.best() == {"a": 0, "b": 3}
