"""The reader of ncu's source counters: on listings of our own, and on ncu's sample reports."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import H100, QUICK

import gpubench as gb
from gpubench.core.line_table import COUNTED, LineTable
from gpubench.measure.runner import Invocation
from gpubench.probes import nsight, probes

PROBE = probes()["source_counters"]
NAMES = [metric.name for metric in PROBE.metrics]
SOURCE = """extern "C" __global__ void f(const float *x, float *y) {
    __shared__ float tile[1024];
    int i = threadIdx.x;
    tile[32 * i] = x[8 * i];  // "quoted","text"
    __syncthreads();
    float sum = tile[i * 32];
    for (int k = 0; k < i; k++) sum = sinf(sum);
    y[i] = sum;
}"""
HEADINGS = [
    *("Address", "Source", "Instructions Executed", "Thread Instructions Executed"),
    *("Predicated-On Thread Instructions Executed", "Divergent Branches", "Address Space"),
    *("Access Size", "L1 Tag Requests Global", "L1 Wavefronts Shared"),
    *("L1 Wavefronts Shared Ideal", "L2 Theoretical Sectors Global"),
    "L2 Theoretical Sectors Global Ideal",
]
PLAIN = ("-", "-", 0, 0, 0, 0, 0)
# A line, an instruction, and its cells.
CODE = [
    (3, "S2R R0, SR_TID.X", 1, 32, 32, 0, *PLAIN),
    (4, "LDG.E R2, [R2.64]", 1, 32, 32, 0, "Global", 32, 8, 0, 0, 32, 4),
    (4, "STS [R3], R2", 1, 32, 32, 0, "Shared", 32, 0, 32, 1, 0, 0),
    (7, "MUFU.SIN R2, R2", 10, 160, 160, 0, *PLAIN),
    (7, "@P0  BRA 0x1030", 10, 160, 128, 9, *PLAIN),
    (8, "@P1  BRA 0x1080", 1, 32, 24, 1, *PLAIN),
    (8, "RED.E.ADD [R4.64], R2", 1, 8, 8, 0, "Global", 32, 1, 0, 0, 1, 1),
    (8, "STG.E [R4.64], R2", 0, 0, 0, 0, "Global", 32, 0, 0, 0, 0, 0),
    (9, "@P2  EXIT", 1, 32, 28, 0, *PLAIN),
    (9, "EXIT", 1, 4, 4, 0, *PLAIN),
]
STAND_IN = """#!{python}
import pathlib, sys
option = lambda name: sys.argv[sys.argv.index(name) + 1]
if "--import" in sys.argv:
    print({views!r}[option("--print-source")])
    sys.exit({status})
assert pathlib.Path(option("--source-folders"), "source").read_text() == {source!r}
pathlib.Path(option("--export") + ".ncu-rep").touch()
"""
# It stands in for profiling alone, and hands a report to the real ncu to print.
REPLAY = """#!{python}
import os, sys
if "--import" in sys.argv:
    os.execv({ncu!r}, sys.argv)
os.symlink({report!r}, sys.argv[sys.argv.index("--export") + 1] + ".ncu-rep")
"""


def quoted(*cells):
    return ",".join(f'"{cell}"' for cell in cells)


def views(launches=1):
    by_address = [quoted("Kernel Name", "f") + ",", quoted(*HEADINGS)]
    by_line = [quoted("File Path", "/somewhere/source"), quoted("Function Name", "f")]
    for index, (line, *cells) in enumerate(CODE):
        address = hex(0x1000 + 16 * index)
        by_address.append(quoted(address, *cells))
        by_line.append(quoted(line, SOURCE.split("\n")[line - 1] + "\r", "-", "-", 0))
        by_line.append(quoted("", "", address, *cells))
    return {"sass": "\n".join(by_address * launches), "cuda,sass": "\n".join(by_line * launches)}


@pytest.fixture
def read_through(tmp_path, monkeypatch):
    def read(script):
        program = tmp_path / "ncu"
        program.write_text(script)
        program.chmod(0o755)
        monkeypatch.setattr(nsight, "program", lambda: str(program))
        runner = SimpleNamespace(
            invocation=lambda: nullcontext(Invocation(["solve"], dict(os.environ))),
            task=SimpleNamespace(build=SimpleNamespace(text=gb.Program(SOURCE).text())),
            device=H100,
            protocol=QUICK,
            seconds=1e-3,
        )
        return PROBE.read(runner, NAMES)

    return read


def stand_in(views, status=0):
    return STAND_IN.format(python=sys.executable, views=views, status=status, source=SOURCE)


def rows_of(readings):
    (kernel,) = LineTable.from_json(readings.notes[COUNTED]).kernels.values()
    return {(row.line, row.space, row.operation): row for row in kernel.rows}


def test_launches_add_up_at_the_lines_of_the_users_source(read_through):
    readings = read_through(stand_in(views(launches=2)))
    rows = rows_of(readings)
    load, store = rows[4, "global", "load"], rows[4, "local", "store"]
    assert (load.file, load.code) == ("", SOURCE.split("\n")[3].strip())
    assert (load.requests, load.sectors, load.ideal_sectors, load.width) == (2, 64, 8, 4)
    assert (store.wavefronts, store.ideal_wavefronts) == (64, 2)
    assert (8, "global", "atomic") in rows and (8, "global", "store") not in rows
    assert readings.values["gpu_sectors_per_request"] == 33 / 2
    assert readings.by_kernel["gpu_excess_wavefronts"] == {"f": 62}


def test_warps_that_skip_an_access_by_its_predicate_make_no_request(read_through):
    skipped = quoted("@!P0 STG.E [R4.64], R2", 32, 1024, 5, 0, "Global", 32, 2, 0, 0, 5, 2)
    never = quoted(*CODE[7][1:])
    texts = {view: text.replace(never, skipped) for view, text in views().items()}
    store = rows_of(read_through(stand_in(texts)))[8, "global", "store"]
    assert (store.requests, store.sectors) == (2, 5)


def test_idle_lanes_go_to_the_loop_the_skip_or_the_exit_that_reaches_over_them(read_through):
    rows = rows_of(read_through(stand_in(views())))
    found = [(rows[n, "", "branch"].divergent, rows[n, "", "branch"].idle_lanes) for n in (7, 8, 9)]
    assert found == [(9, 2 * 160), (1, 24), (None, 28)]


def test_code_without_line_information_is_counted_at_line_0(read_through):
    rows = rows_of(read_through(stand_in(views() | {"cuda,sass": ""})))
    assert rows[0, "global", "load"].sectors == 32


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("L2 Theoretical Sectors Global", "Sectors"),
        ("Wavefronts Shared Ideal", "Best"),
        ("Divergent Branches", "Splits"),
        ("Address Space", "Space"),
        ("Kernel Name", "Kernel"),
        ('"160"', '"n/a"'),
    ],
)
def test_output_of_another_form_gives_a_reason_and_no_number(read_through, old, new):
    readings = read_through(stand_in({k: text.replace(old, new) for k, text in views().items()}))
    assert not readings.values and not readings.notes
    assert "not as gpubench knows them" in readings.missing["gpu_sectors"]


def test_a_report_that_cannot_be_printed_gives_ncus_words(read_through):
    with pytest.raises(Exception, match=r"could not print its report.*damaged"):
        read_through(stand_in({"sass": "==ERROR== damaged"}, status=1))


@pytest.mark.parametrize(
    ("report", "key", "counts"),
    [
        # 8192 x 8192 floats, read down the columns of a 32 x 32 tile.
        ("transposeCoalesced", (95, "local", "load"), {"wavefronts": 32, "ideal_wavefronts": 1}),
        # Each of a double3's fields is 24 bytes from its neighbour's.
        ("addConstDouble3", (55, "global", "load"), {"sectors": 24, "ideal_sectors": 8}),
        ("sobelFloat", (115, "", "branch"), {"divergent": 128 / 32768}),
    ],
)
def test_nvidias_sample_reports_are_read(read_through, report, key, counts):
    ncu = nsight.program()
    found = ncu and next(Path(ncu).resolve().parent.glob(f"extras/**/{report}.ncu-rep"), None)
    if not found:
        pytest.skip("needs Nsight Compute with its samples")
    row = rows_of(read_through(REPLAY.format(python=sys.executable, ncu=ncu, report=str(found))))[
        key
    ]
    assert {name: getattr(row, name) / row.requests for name in counts} == counts
    assert row.file.endswith(".cu") and row.code


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:.*missing:gpubench.GpubenchWarning")
def test_a_card_counts_at_the_lines_of_cuda_source():
    if not gb.metrics("cuda").available["gpu_sectors"]:
        pytest.skip("needs Nsight Compute, and the right to read counters")
    args = [gb.In(np.ones(256, np.float32)), gb.Out(np.zeros(32, np.float32))]
    kernel = gb.Kernel(SOURCE, "f", args=args, global_size=32, local_size=32, language="cuda")
    table = gb.run(kernel, device="cuda", metrics="gpu_lines", protocol=QUICK).gb.lines()
    rows = table[table.line == 4].set_index("space")
    assert not table.simulated.any()
    assert (rows.sectors["global"], rows.ideal_sectors["global"]) == (32, 4)
    assert (rows.wavefronts["local"], rows.ideal_wavefronts["local"]) == (32, 1)
    assert table.nlargest(1, "idle_lanes").line.item() == 7
