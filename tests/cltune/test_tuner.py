import json
import re

import numpy as np
import pytest

import gpubench as gb

pytestmark = pytest.mark.filterwarnings("ignore:The winner is statistically tied")

ROWS, COLUMNS = 50, 32
FAILURE_TIME = "340282346638528859811704183484516925440.000"

ADD = """
__kernel void add(int n, __global const float *a, __global const float *b, __global float *c) {
    int i = get_global_id(0);
    if (i < n) c[i] = a[i] + b[i];
}
"""
HEAD = """
#define MATVEC(name) __kernel void name(int rows, int columns, \\
    __global const float *a, __global const float *x, __global float *y)
"""
PLAIN = """
MATVEC(plain) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float sum = 0;
    for (int c = FIRST; c < columns; c++) sum += a[row * columns + c] * x[c];
    y[row] = sum;
}
"""
# FAULT 1 is quick and wrong; FAULT 2 does not compile.
UNROLLED = """
MATVEC(unrolled) {
#if FAULT == 2
#error no such thing
#endif
    int row = get_global_id(0);
    if (row >= rows || FAULT) return;
    float sum = 0;
    for (int c = 0; c < columns; c += UNROLL)
        for (int u = 0; u < UNROLL; u++) sum += a[row * columns + c + u] * x[c + u];
    y[row] = sum;
}
"""
SIZES = """
__kernel void sizes(__global int *out) {
    if (get_global_id(0) || get_global_id(1)) return;
    out[0] = get_global_size(0); out[1] = get_global_size(1);
    out[2] = get_local_size(0); out[3] = get_local_size(1);
}
"""
CONSTANTS = """
__kernel void constants(__global int *out) { out[0] = A; out[1] = B; out[2] = C; out[3] = D; }
"""


def new_tuner(**options):
    return gb.cltune.Tuner("cpu", protocol=gb.Protocol(samples=1, warmup=0), **options)


def adder(groups, **options):
    tuner = new_tuner(**options)
    id = tuner.add_kernel_from_string(ADD, "add", [1000], [1])
    tuner.add_parameter(id, "GROUP", groups)
    tuner.mul_local_size(id, ["GROUP"])
    a, b = np.random.default_rng(0).random((2, 1000), dtype=np.float32)
    tuner.add_argument_scalar(1000)
    tuner.add_argument_input(a)
    tuner.add_argument_input(b)
    tuner.add_argument_output(np.zeros(1000, np.float32))
    return tuner


def add_matrix(tuner):
    rng = np.random.default_rng(0)
    tuner.add_argument_scalar(ROWS)
    tuner.add_argument_scalar(np.int32(COLUMNS))
    tuner.add_argument_input(rng.random((ROWS, COLUMNS), dtype=np.float32))
    tuner.add_argument_input(rng.random(COLUMNS, dtype=np.float32))
    tuner.add_argument_output(np.zeros(ROWS, np.float32))


def screen(capsys):
    return re.sub(r"\x1b\[\d+m", "", capsys.readouterr().out).splitlines()


@pytest.fixture(scope="module")
def two_kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    head, plain, unrolled = (folder / f"{name}.cl" for name in ("head", "plain", "unrolled"))
    for path, text in ((head, HEAD), (plain, PLAIN), (unrolled, UNROLLED)):
        path.write_text(text)
    tuner = new_tuner()
    id = tuner.add_kernel([str(head), str(unrolled)], "unrolled", [ROWS], [16])
    tuner.add_parameter(id, "UNROLL", [2, 3, 4])
    tuner.add_parameter(id, "FAULT", [0, 1, 2])
    tuner.add_constraint(id, lambda v: COLUMNS % v[0] == 0, ["UNROLL"])
    tuner.add_constraint(id, lambda v: v[0] == 0 or v[1] == 2, ["FAULT", "UNROLL"])
    id = tuner.add_kernel([head, plain], "plain", [ROWS], [8])
    tuner.add_parameter(id, "FIRST", [0])
    tuner.set_reference([head, plain], "plain", [ROWS], [8])
    tuner.add_parameter_reference("FIRST", 0)
    add_matrix(tuner)
    tuner.set_num_runs(3)
    tuner.output_search_log(folder / "log.txt")
    tuner.tune()
    return tuner, folder


def test_a_simple_program_prints_as_cltune_does(capsys):
    tuner = adder([8, 16])
    tuner.tune()
    milliseconds = tuner.print_to_screen()
    tuner.print_formatted()
    lines, group = screen(capsys), tuner.get_best_result()["GROUP"]
    winner = tuner.results.gb.sel(GROUP=group)
    assert milliseconds == pytest.approx(1000 * winner.time.item())
    assert "[   INFO   ] There is no reference, so no output is verified" in lines
    assert not tuner.results.verified.any()
    text = "\n".join(lines)
    assert re.search(r"^\[       OK \] Completed add \(\d+\.\d+ ms\) - 2 out of 2$", text, re.M)
    assert re.search(r"^\[ RESULT   \] add; [ \d.]{8} ms;  GROUP 8;$", text, re.M)
    assert re.search(rf"^\[     BEST \] add; [ \d.]{{8}} ms; +GROUP {group};$", text, re.M)
    assert lines[-1] == f'{{ "{winner.device.item()}", {{ {{"GROUP",{group}}} }} }}'


def test_suppressing_leaves_only_what_was_asked_for(capsys):
    tuner = adder([8])
    tuner.suppress_output()
    tuner.tune()
    assert screen(capsys) == []
    tuner.print_to_screen()
    assert [line[:12] for line in screen(capsys)] == ["[ RESULT   ]", "[     BEST ]"]


def test_several_kernels_are_checked_against_one_reference(two_kernels):
    ds = two_kernels[0].results
    assert ds.variant.values.tolist() == ["unrolled"] * 4 + ["plain"]
    assert ds.status.values.tolist() == ["ok", "wrong", "build_failed", "ok", "ok"]
    assert ds.verified.values.tolist() == [True, False, False, True, True]
    assert ds.time_samples.count("sample").values.tolist() == [3, 0, 0, 3, 3]
    right = [{"UNROLL": 2, "FAULT": 0}, {"UNROLL": 4, "FAULT": 0}, {"FIRST": 0}]
    assert two_kernels[0].get_best_result() == right[int(ds.time.dropna("trial").argmin("trial"))]


def test_the_csv_has_a_header_for_each_kernel_and_only_passing_results(two_kernels):
    tuner, folder = two_kernels
    tuner.print_to_file(folder / "out.csv")
    assert re.sub(r"\d+\.\d\d+", "T", (folder / "out.csv").read_text()).splitlines() == [
        "name;time;threads;UNROLL;FAULT;",
        "unrolled;T;16;2;0;",
        "unrolled;T;16;4;0;",
        "name;time;threads;FIRST;",
        "plain;T;8;0;",
    ]


def test_the_search_log_keeps_every_kernel_and_gives_a_wrong_result_no_time(two_kernels):
    text = (two_kernels[1] / "log.txt").read_text().replace(FAILURE_TIME, "F")
    assert re.sub(r"\d+\.\d{3,}", "T", text).split() == [
        *("step;index;time", "0;0;T", "1;1;F", "2;2;F", "3;3;T"),
        *("step;index;time", "0;0;T"),
    ]


def test_the_json_is_escaped_and_in_milliseconds(two_kernels):
    tuner, folder = two_kernels
    tuner.print_json(folder / "out.json", [("sample", 'a "b"\\\n')])
    document = json.loads((folder / "out.json").read_text())
    assert document["sample"] == 'a "b"\\\n'
    assert document["device_type"] == "CPU"
    assert document["results"][1]["parameters"] == {"UNROLL": 4, "FAULT": 0}
    times = [each["time"] for each in document["results"]]
    assert times == pytest.approx(1000 * tuner.results.time.dropna("trial").values, abs=5.1e-4)
    with pytest.raises(gb.GpubenchError, match="the key 'device' twice"):
        tuner.print_json(folder / "out.json", {"device": "mine"})


def test_the_json_has_the_keys_of_a_real_file(two_kernels, samples):
    tuner, folder = two_kernels
    tuner.print_json(folder / "keys.json", {"sample": "two_kernels"})
    ours = json.loads((folder / "keys.json").read_text())
    theirs = json.loads((samples / "samples/cltune/two_kernels.json").read_text())
    assert list(ours) == list(theirs)
    assert list(ours["results"][0]) == list(theirs["results"][0])


def test_with_no_passing_result_there_is_no_best(tmp_path):
    tuner = new_tuner()
    id = tuner.add_kernel_from_string(HEAD + PLAIN, "plain", [ROWS], [8])
    tuner.add_parameter(id, "FIRST", [1])
    tuner.set_reference_from_string(HEAD + PLAIN, "plain", [ROWS], [8])
    tuner.add_parameter_reference("FIRST", 0)
    add_matrix(tuner)
    with pytest.warns(gb.GpubenchWarning, match="No point is ok"):
        tuner.tune()
    for ask in (tuner.get_best_result, tuner.print_to_screen, tuner.print_formatted):
        with pytest.raises(gb.GpubenchError, match=r"No point is ok.* wrong"):
            ask()
    tuner.print_json(tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["results"] == []
    tuner.set_tolerance(atol=1.0)
    tuner.tune()
    assert tuner.get_best_result() == {"FIRST": 1}


def test_sizes_change_in_call_order_and_division_rounds_up():
    tuner = new_tuner()
    id = tuner.add_kernel_from_string(SIZES, "sizes", [10, 7], [5, 1])
    tuner.div_global_size(id, ["THREE", ""])
    tuner.mul_global_size(id, ["THREE", ""])
    tuner.div_local_size(id, ["THREE", ""])
    tuner.mul_local_size(id, ["", "THREE"])
    tuner.add_parameter(id, "THREE", [3])
    tuner.set_reference_from_string(CONSTANTS, "constants", [1], [1])
    for name, value in zip("ABCD", (12, 9, 2, 3), strict=True):
        tuner.add_parameter_reference(name, value)
    tuner.add_argument_output(np.zeros(4, np.int32))
    tuner.tune()
    assert tuner.results.verified.item(), tuner.results.message.item()


@pytest.mark.parametrize(
    ("method", "options", "strategy", "count"),
    [
        ("use_random_search", [0.6], "random", 1),
        ("use_random_search", [0.001], "random", 1),
        ("use_random_search", [1], "random", 3),
        ("use_annealing", [0.75, 4.0], "annealing", 2),
        ("use_pso", [0.7, 4, 0.4, 0.0, 0.4], "pso", 2),
        ("use_full_search", [], "full", 3),
    ],
)
def test_a_budget_is_a_share_of_what_the_device_can_run(method, options, strategy, count):
    tuner = adder([1, 2, 4, 8, 16, 1 << 20])
    tuner.set_local_memory_usage(0, lambda v: 1 << 40 if v[0] in (1, 2) else 0, ["GROUP"])
    tuner.use_random_search(0.25)
    getattr(tuner, method)(*options)
    tuner.tune()
    tried = tuner.results.GROUP.values.tolist()
    assert len(tried) == len(set(tried) & {4, 8, 16}) == count
    assert set(tuner.results.search_strategy.values) == {strategy}


@pytest.mark.parametrize("kernels", [1, 2])
def test_a_model_reports_its_error_and_its_favourites_are_measured(kernels, capsys):
    tuner = adder([1, 2, 4, 8, 16])
    if kernels == 2:
        tuner.add_kernel_from_string(ADD, "add", [1000], [8])
    tuner.use_random_search(0.7)
    tuner.tune()
    before = tuner.results
    model = [gb.cltune.Model.kLinearRegression, gb.cltune.Model.kNeuralNetwork][kernels - 1]
    (found,) = tuner.model_prediction(model, 0.34, 1).values()
    after = tuner.results
    assert (found.training_points, found.validation_points) == (2, 1)
    assert f"validation error is {found.validation_error:.1%} on 1" in "".join(screen(capsys))
    favourite = 2 ** found.candidates[0]
    assert after.GROUP.values.tolist() == [*before.GROUP.values.tolist(), favourite]
    assert after.search_step.values.tolist() == [*before.search_step.values.tolist(), 4]
    assert after.search_strategy.values[-2:].tolist() == ["random", "ModelPrediction"]
    assert tuner.print_to_screen() == pytest.approx(1000 * after.time[after.finalist].min().item())


def test_a_device_is_found_by_its_ids_or_as_gpubench_names_it():
    first = gb.devices()[0]
    for tuner in (gb.cltune.Tuner(), gb.cltune.Tuner(0, 0), gb.cltune.Tuner(device=first)):
        assert tuner._device == first
    with pytest.raises(
        gb.GpubenchError, match=r"no device 0 on platform 99. Choose from: \(0, 0\)"
    ):
        gb.cltune.Tuner(99, 0)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda t: t.add_parameter(1, "A", [1]), "No kernel has the id 1"),
        (lambda t: t.add_parameter(0, "GROUP", [1]), "already has the parameter 'GROUP'"),
        (lambda t: t.add_parameter(0, "=A1", [1]), "'=A1' is not a name in C"),
        (lambda t: t.add_parameter(0, "A", ["=A1"]), "Give a list of whole numbers"),
        (lambda t: t.add_kernel_from_string(ADD, "@add", [1], [1]), "not a name in C"),
        (lambda t: t.add_kernel(["absent.cl"], "add", [1], [1]), "Cannot read .*absent.cl"),
        (lambda t: t.add_kernel_from_string(ADD, "add", [8, 8], [1]), "differ in their dim"),
        (lambda t: t.add_parameter_reference("A", 1), "Call set_reference first"),
        (lambda t: t.add_constraint(0, all, ["GROOP"]), "Did you mean 'GROUP'"),
        (lambda t: t.mul_local_size(0, ["GROUP", "GROUP"]), "one name for each dimension"),
        (lambda t: (t.div_global_size(0, ["WPT"]), t.tune()), "Unknown add parameter 'WPT'"),
        (lambda t: t.add_argument_scalar(1.5), "np.float32"),
        (lambda t: t.add_argument_scalar(1 << 31), "no evident C type"),
        (lambda t: t.add_argument_input([1.0]), "Give a numpy array"),
        (lambda t: t.use_random_search(2), "The fraction is 2"),
        (lambda t: t.use_annealing(0.5, -4), "`max_temperature` is -4"),
        (lambda t: t.get_best_result(), r"Call tune\(\) first"),
    ],
)
def test_a_bad_call_names_its_cause(call, complaint):
    with pytest.raises(gb.GpubenchError, match=complaint):
        call(adder([8]))
