"""What a report leads with. These go past `export`, whose figures would take most of the time."""

import numpy as np
import pytest

import gpubench as gb
from gpubench.formats.report import verdicts, winners
from gpubench.formats.report.parts import LeftOut
from gpubench.results.rivals import with_inputs_group


def ladder(times, n=(1024,), width=0.01, **variables):
    """Made-up seconds for `baseline`, `local` and `tuned`, with a column for each n."""
    ds = gb.recorded("h100_floyd_warshall").sel(variant=["baseline", "local", "tuned"], n=list(n))
    times = np.reshape(times, ds.time.shape).astype(float)
    given = {"time": times, "time_low": times * (1 - width), "time_high": times * (1 + width)}
    given |= {name: np.reshape(values, times.shape) for name, values in variables.items()}
    return ds.assign({name: ds[name].copy(data=values) for name, values in given.items()})


def answer(ds):
    return winners.answer(winners.ranked(with_inputs_group(ds), []), LeftOut())


def cells(found, title):
    return [cell.text for column in found.columns if column.title == title for cell in column.cells]


def test_a_clear_winner_is_named_with_its_lead():
    found = answer(ladder([3, 1, 2]))
    assert found.headline == "local is fastest, at 1 s"
    assert "leads the next by 2\N{MULTIPLICATION SIGN}" in found.detail
    assert cells(found, "variant") == ["local", "tuned", "baseline"]


def test_overlapping_intervals_are_a_tie():
    found = answer(ladder([3, 1, 1.01]))
    assert found.headline == "2 configurations tie for fastest, at about 1 s"
    assert cells(found, "place") == ["tied", "tied", "3"]


def test_an_unverified_point_does_not_win_and_the_page_says_why():
    ds = ladder([3, 1, 2], verified=[True, False, True])
    found = answer(ds)
    assert ds.gb.best()["variant"] == "tuned" and found.headline == "tuned is fastest, at 2 s"
    assert "leads" not in found.detail
    assert "Ranked lower despite a better reading: 1 unverified point." in found.notes


def test_a_winner_that_nothing_verified_is_said_to_be_so():
    found = answer(ladder([3, 1, 2], verified=[False] * 3))
    assert "The leader is not verified against a reference." in found.notes and not found.tone


def test_points_of_different_problems_or_inputs_have_no_winner():
    sizes = answer(ladder([1, 2] * 3, n=(256, 512)).sel(variant="tuned"))
    assert sizes.headline == "2 points take from 1 s to 2 s"
    assert "differ in n, so they are no rivals" in sizes.detail
    ds = ladder([3, 1, 2])
    summaries = np.array([["f4[1] a"], ["f4[2] b"], ["f4[3] c"]], object)
    inputs = answer(ds.assign(inputs_summary=(ds.time.dims, summaries)))
    assert "differ in their inputs, so they are no rivals" in inputs.detail


def test_each_problem_has_the_winner_that_best_gives():
    ds = ladder([[3, 3, 3], [2, 1, 2], [1, 2, 1]], n=(256, 512, 1024))
    found = answer(ds)
    assert found.headline == "tuned is fastest in 2 of 3 problems"
    assert cells(found, "variant") == [each["variant"] for each in ds.gb.best(by="n").values()]


def test_a_tie_is_not_counted_as_a_win():
    found = answer(ladder([[3, 3], [2, 1.001], [1, 1]], n=(256, 512)))
    assert "tuned is" not in found.headline
    assert cells(found, "lead")[1] == "tied with local"


def test_a_label_that_one_rival_lacks_does_not_set_it_apart():
    sizes = np.array(["tiny", "not applicable", "tiny"], object)
    ds = ladder([3, 1, 2]).assign_coords(problem_size=("variant", sizes, {"role": "problem"}))
    assert ds.gb.best()["variant"] == "local"
    assert answer(ds).headline == "local is fastest, at 1 s"


def test_failed_and_pending_points_are_counted():
    found = answer(ladder([3, 1, 2], status=np.array(["ok", "wrong", "pending"], object)))
    assert "fastest" not in found.headline
    assert "Without a result: 1 wrong, of 3 points." in found.notes
    assert "Not measured, and so not ranked: 1 point." in found.notes


def test_two_objectives_give_a_front_and_no_winner():
    ds = ladder([3, 1, 2], wall_time=[9.0, 5.0, 4.0])
    found = answer(gb.tune(ds, objective=["time", "wall_time"], progress=False))
    assert found.headline == "The Pareto front of time and wall_time has 2 points"
    assert cells(found, "variant") == ["local", "tuned"]


def test_the_end_of_a_search_is_told_for_each_problem():
    one, two = ladder([3, 1, 2]), ladder([3, 6, 1, 2, 2, 4], n=(512, 1024))
    assert "All 3 points were tried." in answer(gb.tune(one, progress=False)).notes
    notes = answer(gb.tune(two, progress=False)).notes
    assert "In 2 of 2 problems: All 3 points were tried." in notes


def test_another_tools_file_is_ranked_with_its_doubts(load_text):
    found = answer(load_text("WG,time_ms\n32,2.5\n64,1.5\n", "times.csv"))
    assert (found.kind, found.headline) == ("Imported results", "WG = 64 is fastest, at 1.5 ms")
    for words in ("not verified by gpubench", "With no interval", "does not say whether"):
        assert words in " ".join(found.notes)


@pytest.mark.parametrize(
    ("new", "verified", "headline"),
    [
        (0.25, True, "The new version is faster by 4\N{MULTIPLICATION SIGN}"),
        (4, True, "Regression: 1 slower, of 1 point"),
        (0.25, False, "Regression: 1 no longer verified, of 1 point"),
    ],
)
def test_a_comparison_leads_with_its_verdict_and_what_else_differs(new, verified, headline):
    ds = ladder([1, 1, new], verified=[True, True, verified])
    with pytest.warns(gb.GpubenchWarning, match="differ in"):
        compared = gb.compare(ds.sel(variant="baseline"), ds.sel(variant="tuned"))
    found = verdicts.of_comparison(compared, LeftOut())
    assert found.headline == headline
    assert "variant (baseline against tuned)" in " ".join(found.notes)
