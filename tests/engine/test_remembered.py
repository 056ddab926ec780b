"""`remember=True` for each kind of workload. Searches have one candidate, or print their times."""

import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, SAXPY, saxpy

import gpubench as gb

pytestmark = pytest.mark.filterwarnings("ignore:.*remembered configuration")


@pytest.fixture(autouse=True)
def nothing_remembered():
    gb.forget()
    yield
    gb.forget()


def run(what, params):
    return gb.run(what, params, protocol=QUICK)


def tune(what, params):
    return gb.tune(what, params, remember=True, protocol=QUICK)


def printing(script="echo time $(( 1 + ($1 - 10 * $2) * ($1 - 10 * $2) ))", **fields):
    """Its time is least where WG is n / 10."""
    argv = ["sh", "-c", script, "sh", "{n}", "{WG}"]
    fields = {"parse": {"time": r"time (\d+)"}, "time_unit": "ns", "problem": ["n"], **fields}
    return gb.Command(argv, **fields)


def test_a_kernel_takes_its_winner_at_other_sizes_until_it_is_edited():
    def kernel(source=SAXPY):
        return saxpy(source, local_size=lambda WG: WG)

    tune(kernel(), {"WG": [32], "n": 64})
    with pytest.warns(gb.GpubenchWarning, match="saxpy uses a remembered configuration"):
        ds = run(kernel(), {"n": [64, 65, 5000]})
    assert ds.remembered.all() and ds.verified.all() and (ds.WG == 32).all()
    assert not run(kernel(), {"n": 64, "WG": 32}).remembered
    with pytest.raises(gb.GpubenchError, match=r"takes 'WG'.* Nothing that is remembered"):
        run(kernel(f"{SAXPY} // edited"), {"n": 64})
    assert not run(saxpy(), {"n": 64}).remembered  # another of the same name, with a default
    assert gb.forget(kernel()) == 1


@pytest.mark.slow
def test_a_command_keeps_the_constraints_of_its_search_and_its_own():
    command = printing(constraints=[lambda n, WG: str(n)[-1] != "7" or WG == 1])
    tune(command, gb.Space({"n": [40, 80], "WG": [1, 4, 8]}, ["WG < 8 or n < 100"]))
    ds = run(command, {"n": [40, 47, 81, 101]})
    assert ds.WG.values.tolist() == [4, 1, 8, 4] and ds.remembered.all()


@pytest.mark.slow
def test_a_size_that_nothing_suits_is_invalid():
    tune(printing(), gb.Space({"n": 40, "WG": [4]}, [lambda n: str(n) == "40"]))
    ds = run(printing(), {"n": [40, 41]})
    assert ds.status.values.tolist() == ["ok", "invalid"]
    assert "No remembered configuration suits" in ds.message.values[1]


@pytest.mark.slow
def test_what_failed_in_another_search_is_not_used_near_it():
    command = printing('[ "$1 $2" != "50 4" ] && echo time $(( 9 - $2 ))')
    for n in (40, 50):
        tune(command, {"n": n, "WG": [1, 4]})
    assert run(command, {"n": [40, 41]}).WG.values.tolist() == [4, 1]


@pytest.mark.slow
def test_between_two_sizes_the_losses_at_both_count():
    command = printing("echo time $(( $2 == 1 ? 100 + $1 / 100 : 100 + (2000 - $1) / 5 ))")
    tune(command, {"n": [1000, 2000], "WG": [1, 4]})
    assert [run(command, {"n": n}).WG.item() for n in (1600, 1950)] == [1, 4]


def test_a_value_that_is_asked_for_must_be_the_winners():
    command = printing(problem=[])
    tune(command, {"n": 40, "WG": [1, 4]})
    assert run(command, {"n": 40}).WG == 4
    with pytest.raises(gb.GpubenchError, match="WG"):
        run(command, {"n": 41})


@pytest.mark.slow
def test_a_commands_winner_ends_with_an_edit_to_its_script(tmp_path):
    script = tmp_path / "timed.sh"
    script.write_text("echo time $1")
    command = gb.Command(["sh", script, "{WG}"], parse={"time": r"time (\d+)"}, time_unit="ns")
    tune(command, {"WG": [2, 3]})
    assert run(command, {}).WG == 2
    script.write_text("echo time 1$1")
    with pytest.raises(gb.GpubenchError, match="Nothing that is remembered"):
        run(command, {})


@pytest.mark.slow
def test_functions_of_one_name_each_have_their_own_winner():
    def ones(n):
        return np.ones(n)

    first = gb.Function(lambda x, step: x[::step].sum(), setup=ones)
    second = gb.Function(lambda x, step: x[::step].max(), setup=ones)
    tune(first, {"n": 8, "step": [2]})
    tune(second, {"n": 8, "step": [3]})
    assert [run(each, {"n": 9}).step.item() for each in (first, second)] == [2, 3]


@pytest.mark.slow
def test_a_functions_winner_ends_with_an_edit_to_a_module_that_it_imports(tmp_path, monkeypatch):
    def work(step=1):
        import remembered_helper

        return remembered_helper.VALUE * step

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "remembered_helper.py").write_text("VALUE = 1")
    tune(gb.Function(work), {"step": [2]})
    assert run(gb.Function(work), {}).remembered
    (tmp_path / "remembered_helper.py").write_text("VALUE = 22")
    assert not run(gb.Function(work), {}).remembered


def test_what_could_not_be_used_later_is_refused_before_the_search():
    with pytest.raises(gb.GpubenchError, match=r"how=<Thread \w+> is a Python object"):
        tune(gb.Function(lambda how: 0), {"how": [threading.Thread]})
    with pytest.raises(gb.GpubenchError, match="no one workload"):
        tune({"a": saxpy()}, {"WG": [32]})


@pytest.mark.parametrize("version", [1, 2])
def test_an_entry_of_an_earlier_format_serves_its_application_alone(version):
    from gpubench.engine.remembered import source_of
    from gpubench.workloads.application import as_workload

    device = next(d for d in gb.devices() if d.name == run("stream", {"n": 64}).device)
    problem, tuning = {"n": 64, "operation": "triad"}, {"group_size": 32, "variant": "baseline"}
    entry = {"format": version, "app": "stream", "device": device.name}
    entry |= {"problem": problem, "tuning": tuning}
    if version == 2:
        workload = as_workload(gb.apps()["stream"]).bind(())
        config = workload.resolve(problem | tuning, device)[0]
        entry["source"] = source_of(workload, config, device, workload.code_digest())
    path = Path(os.environ["XDG_DATA_HOME"], "gpubench/tuned/old.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(entry))
    ds = run("stream", {"n": [64, 65, 1000], "operation": "triad"})
    assert ds.remembered.values.tolist() == [True, True, False]
    assert not run(
        gb.Function(lambda n, operation, group_size=1: 0, name="stream"), problem
    ).remembered
    path.write_text(json.dumps(entry | {"source": "edited"}))
    assert not run("stream", problem).remembered
    tune("stream", problem | {"group_size": [64]})
    assert gb.forget("stream") == 1
