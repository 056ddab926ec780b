"""The subcommands, carried out in this process."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from support import exit_status, with_source

import gpubench as gb
from gpubench.api import tuning
from gpubench.cli import plotting
from gpubench.cli.measuring import read_request
from gpubench.engine import request
from gpubench.engine.session import Session

QUICK = "--device cpu --samples 2 --warmup 0"


@pytest.fixture
def command(capsys, monkeypatch, folder):
    monkeypatch.chdir(folder)

    def carry_out(line, status=0):
        found = exit_status(line)
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return carry_out


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("commands")


@pytest.fixture(scope="module")
def saved(folder):
    ds = gb.recorded("h100_floyd_warshall").sel(variant=["baseline", "tuned"], n=[256, 512])
    times = ("time", "time_low", "time_high", "time_samples")
    gb.save(ds, folder / "old.nc")
    gb.save(ds.assign({name: 2 * ds[name] for name in times}), folder / "slow.nc")
    gb.save(ds.assign(status=ds.status.where(ds.n == 256, "wrong")), folder / "broken.nc")
    return ds


def test_help_lists_an_applications_flags_without_loading_the_analysis_stack():
    script = (
        "import sys; from gpubench.cli.main import status_of\n"
        "status_of(['--help']); assert 'numpy' not in sys.modules\n"
        "status_of(['run', 'beamformer', '--help']); assert 'xarray' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for text in ("compare", "--nantennas LIST", "--check_correctness", "--perf-template"):
        assert text in done.stdout


def test_the_lists(command):
    assert "opencl:0" in command("devices").out
    assert all(name in command("apps").out for name in ("fft", "beamformer"))
    assert "device time" in command("metrics --device cpu").out


def test_beanfarmers_command_line_writes_its_table(command, folder):
    command(
        "run beamformer --nantennas 4,8 --nbeams 32 --npol 2 --naccumulate 2 --nchannels 1 "
        "--nchunks 1 --nwarps_per_block 32 --channel_bandwidth 1e5 --niterations 3 "
        "--check_correctness -v -o out.txt --outfile run.nc --device cpu"
    )
    header, *rows = (folder / "out.txt").read_text().splitlines()
    assert header.startswith("#Nants  #Nbeams")
    assert [row.split("\t")[:2] for row in rows] == [["4", "32"], ["8", "32"]]
    ds = gb.load(folder / "run.nc")
    assert (ds.sizes["sample"], ds.channel_bandwidth.item()) == (3, 1e5)


def test_prb_repeats_the_point(command, folder):
    first = f"run stream --n 300 --nontemporal --input-seed 4 --noise .5 {QUICK}"
    _, flags = command(f"{first} -o a.nc --perf-template %prb%").out.splitlines()
    command(f"run {flags} -o b.nc")
    a, b = (gb.load(folder / name) for name in ("a.nc", "b.nc"))
    assert a.nontemporal.item() is True
    for name in ("parameters", "protocol", "build_hash", "inputs_hash", "device", "status"):
        assert a[name].item() == b[name].item()


def test_a_store_resumes_with_a_users_input_and_metrics(command, folder):
    np.save(folder / "x.npy", np.ones(200, np.float32))
    line = f"run stream --input x=x.npy --store j --metrics time,bandwidth {QUICK}"
    first, second = (command(f"{line} --perf-template %n%,%time%").out for _ in range(2))
    assert first == second
    assert "\n200," in first


def test_a_wrong_point_fails_the_command(command, monkeypatch):
    broken = with_source("stream", lambda source: f"#error no\n{source}")
    monkeypatch.setattr(request, "find_applications", lambda name: [broken])
    printed = command(f"run stream --n 64 {QUICK}", status=3)
    assert "build_failed" in printed.out
    assert printed.err.startswith("gpubench: warning: No point is ok.")


def test_beanfarmers_own_flags_bring_its_shape_unless_a_size_is_given():
    def size(flags, **options):
        return read_request(["beamformer", *flags.split()], **options).params.get("problem_size")

    assert size("--check_correctness") == size("--niterations 5 --variant portable") == "huge"
    assert size("") is size("--niterations 5 --nbeams 32") is None
    assert size("--check_correctness", has_inputs=True) is None
    assert size("--check_correctness --problem_size tiny") == "tiny"


def test_a_format_never_takes_the_place_of_netcdf(command, folder, saved):
    command("report old.nc -o copy.nc -o study.csv --format chrono")
    assert (folder / "copy.nc").read_bytes().startswith(b"\x89HDF")
    assert (folder / "study.csv").read_text().startswith("version,seed")
    (folder / "taken.zip").touch()
    assert "never overwritten" in command("run fft --metrics aiwc -o taken.zip", 1).err


def test_a_threshold_that_reads_like_a_percentage_is_questioned(command, saved):
    assert "For 5%, give 0.05" in command("compare old.nc slow.nc --threshold 5").err


def test_an_interrupted_search_names_no_winner(command, saved, monkeypatch):
    def interrupted(**_):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return saved

    monkeypatch.setattr(tuning, "tune", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        printed = command("tune floyd_warshall", 130).out
    finally:
        signal.signal(signal.SIGINT, before)
    assert "baseline" in printed and "Best on" not in printed


def test_tune_ends_with_the_command_that_runs_its_winner(command):
    printed = command(f"tune stream --n 300 --group_size 32,64 --budget 2 {QUICK}")
    assert "--group_size=" in (best := printed.out.splitlines()[-1].partition(": gpubench ")[2])
    assert " ok" in command(f"{best} {QUICK}").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "Name one application"),
        ("run ftt", "Did you mean 'fft'?"),
        ("run fft --nn 8", "Did you mean '--n'?"),
        ("run fft --n", "--n needs a value"),
        ("run fft --n 8 16", "'16' follows no flag"),
        ("run fft --n 8,", "n='' cannot be used"),
        ("run fft --n 8 --n 16", "--n is given twice"),
        ("run fft --samples 1,2", "--samples takes one value"),
        ("run fft --repeats many", "repeats='many' cannot be used"),
        ("run fft --metrics tyme", "Unknown metric 'tyme'"),
        ("run fft --device abacus", "No device matches 'abacus'"),
        ("run fft --input signal", "--input takes NAME=VALUE"),
        ("run fft --input signal=absent.npy", "absent.npy"),
        ("run fft --perf-template %prb%,%block%", "Unknown template field 'block'"),
        ("tune fft --perf-template %tyme%", "Unknown template field 'tyme'"),
        ("run fft -o absent/run.nc", "its folder is missing"),
        ("run fft -o run.xlsx", "does not say which format"),
        ("run fft -o archives --format aiwc", "Add --metrics aiwc"),
        ("run fft --metrics aiwc -o run.nc --format aiwc", "Name a file with -o"),
        ("plot scaling old.nc --fit maybe", "--fit takes true, false or nothing"),
        ("plot roofline old.nc --ceilings absent.nc", "Cannot read absent.nc"),
        ("run fft --format beanfarmer", "is for beamformer"),
        ("run fft --store j.nc -o j.nc", "is also read by this command"),
        ("tune fft --budget soon", "soon"),
        ("report absent.nc", "Cannot read absent.nc"),
        ("plot absent.nc", "Name a kind of plot"),
        ("plot scalng absent.nc", "Did you mean 'scaling'?"),
        ("plot scaling absent.nc -o a.doc", "Unknown image type 'doc'"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_runs(command, monkeypatch, line, message):
    monkeypatch.setattr(Session, "measure", lambda *_, **__: pytest.fail("it ran"))
    printed = command(line, status=1)
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


@pytest.mark.parametrize("line", ["rnu", "compare a.nc", "tune fft --seed x", "apps --all"])
def test_bad_usage_is_one_line_too(command, line):
    printed = command(line, status=2)
    assert printed.err.endswith("--help`.\n")
    assert printed.err.count("\n") == 1


def test_report_prints_and_converts(command, saved, folder):
    printed = command("report old.nc --select variant=tuned --perf-template %n% -o t.md")
    assert printed.out == "Output template: %n%\n256\n512\n"
    assert (folder / "t.md").read_text() == saved.sel(variant="tuned").gb.export(format="markdown")
    assert command("report old.nc --format latex").out == saved.gb.export(format="latex")


def test_compare_can_fail_on_a_regression(command, saved):
    assert "0 faster, 4 same" in command("compare old.nc slow.nc --threshold 1.5").out
    assert "4 slower" in command("compare old.nc slow.nc --fail-on-regression", status=3).out
    assert "new wrong" in command("compare old.nc broken.nc --fail-on-regression", status=3).out


def test_a_point_that_lost_its_reference_is_a_regression(command, saved, folder):
    gb.save(saved.assign(verified=saved.verified & (saved.n == 256)), folder / "unchecked.nc")
    printed = command("compare old.nc unchecked.nc --fail-on-regression", status=3).out
    assert "2 no longer verified" in printed
    command("compare unchecked.nc old.nc --fail-on-regression")


def test_a_slowdown_that_is_not_decided_has_a_status_of_its_own(command, saved, folder):
    one = saved.isel(n=0, variant=0, sample=[0]).drop_vars("time_rounds")
    unsure = one.assign(time_low=one.time / 2, time_high=one.time * 2)
    times = ("time", "time_low", "time_high", "time_samples")
    gb.save(unsure, folder / "a.nc")
    gb.save(unsure.assign({name: 1.2 * unsure[name] for name in times}), folder / "b.nc")
    assert (
        "Undecided: 1 possibly slower" in command("compare a.nc b.nc --fail-on-regression", 4).out
    )
    assert "1 ambiguous" in command("compare b.nc a.nc --fail-on-regression").out
    command("compare a.nc b.nc")


def test_plot_offers_every_kind_with_its_arguments(command, saved, folder):
    figures = {name for name in dir(saved.gb.plot) if name[0] != "_"} - {"table"}
    assert set(plotting.kinds()) == figures
    assert "--col VALUE" in command("plot scaling --help").out
    command("plot scaling old.nc --y flops -o s.svg")
    assert "operation rate" in (folder / "s.svg").read_text().lower()
