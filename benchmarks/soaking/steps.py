"""What each step costs for a number of points, as JSON: `python -m soaking.steps POINTS`.

The runs are real ones, except that recorded results stand in for the worker's measurements.
"""

import contextlib
import ctypes
import dataclasses
import gc
import json
import re
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np

import gpubench as gb
from gpubench.core.errors import PointError, Status
from gpubench.core.record import Estimate
from gpubench.engine.pool import Worker
from gpubench.plot.canvas import png
from gpubench.widgets.tables import rows_html, winners_html

KERNEL = gb.Kernel(
    "__kernel void k(__global int *y) { y[0] = 1; }",
    "k",
    args=lambda n: [gb.Out(np.empty(1, np.int32))],
    global_size=1,
    defines={},
    reference=lambda: [np.ones(1, np.int32)],
    operations=lambda n: n,
)
PROTOCOL = gb.Protocol(samples=20, rounds=1, warmup=0)  # a replayed record stands for a whole point
OPTIONS = {"device": "cpu", "protocol": PROTOCOL, "progress": False}
PLOTS = ("scaling", "convergence", "distribution", "heatmap")
TUNING = {"A": range(10), "B": range(5)}
SIZES = [1000, 2000]
HEARTBEAT_SECONDS = 0.005


def space(points):
    return {"n": SIZES, **TUNING, "C": range(points // 100)}


@contextlib.contextmanager
def replaying():
    """One real record, scaled for each point; a twentieth fail. Gives the points asked for."""
    real, rng, asked, measured = Worker.call, np.random.default_rng(0), [], []

    def call(worker, method, *arguments, **options):
        if method != "measure":
            return real(worker, method, *arguments, **options)
        if not measured:
            measured.append(real(worker, method, *arguments, **options))
        config = arguments[1].config
        asked.append(None)
        if rng.random() < 0.05:
            raise PointError(Status.WRONG, f"The output differs at {dict(config)}.")
        seconds = 1e-8 * config["n"] * (1 + config["A"]) * (2 + config["B"]) * rng.lognormal(0, 0.2)
        samples = seconds * rng.lognormal(0, 0.02, 20)
        estimate = Estimate(*np.quantile(samples, [0.5, 0.25, 0.75]).tolist())
        return dataclasses.replace(measured[0], time=estimate, samples=samples)

    with mock.patch.object(Worker, "call", call):
        yield asked


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


class Meter:
    def __init__(self):
        self.costs = {}

    @contextlib.contextmanager
    def step(self, name):
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
        before, started = resident("VmRSS"), time.process_time()
        yield
        seconds = time.process_time() - started
        self.costs[name] = {"seconds": seconds, "bytes": max(0, resident("VmHWM") - before)}

    def refresh(self, name, work):
        """In another thread, as in a widget. A stall is CPU time in which this one is held up."""
        errors, stall = [], 0.0
        with self.step(name), mock.patch.object(threading, "excepthook", errors.append):
            thread, last = threading.Thread(target=work), time.process_time()
            thread.start()
            while thread.is_alive():
                time.sleep(HEARTBEAT_SECONDS)
                stall, last = max(stall, time.process_time() - last), time.process_time()
        for error in errors:
            raise error.exc_value
        self.costs[name]["stall"] = stall


def measure_files(meter, points, folder):
    """Gives the job that resumed."""
    store, saved = folder / "run.journal", folder / "results.nc"
    with replaying() as asked:
        with meter.step("running with a journal"):
            first = gb.run(KERNEL, space(points), store=store, **OPTIONS)
        with meter.step("resuming"):
            job = gb.start(KERNEL, space(points), store=store, **OPTIONS)
            resumed = job.result()
    assert len(asked) == points and resumed.identical(first)
    with meter.step("loading the journal"):
        assert gb.load(store).sizes["trial"] == points
    with meter.step("saving"):
        gb.save(first, saved)
    with meter.step("loading"):
        loaded = gb.load(saved)
    assert loaded.identical(first)
    with meter.step("exporting as CSV"):
        first.gb.export(folder / "results.csv")
    return job


def measure_views(meter, job):
    with meter.step("replaying a full search"):
        searched = gb.tune(job.result(), strategy="full")
    for plot in PLOTS:
        with meter.step(f"plotting {plot}"):
            png(getattr(searched.gb.plot, plot)())

    def explorer():
        ds = job.partial()
        return rows_html(ds, ["time"]), png(ds.gb.plot.scaling())

    def tuner():
        job.partial()
        tables = (
            winners_html(searched, ["time"], settled=True),
            rows_html(searched, ["time"], rank=True),
        )
        return tables, png(searched.gb.plot.convergence())

    def analyser():
        assert gb.Analyser(searched).figure is not None

    for widget in (explorer, tuner, analyser):
        meter.refresh(f"refreshing the {widget.__name__}", widget)


def measure(points):
    meter = Meter()
    with tempfile.TemporaryDirectory() as folder:
        measure_views(meter, measure_files(meter, points, Path(folder)))
    return meter.costs


if __name__ == "__main__":
    measure(200)  # imports, fonts and the worker would flatter the growth of the smaller size
    print(json.dumps(measure(int(sys.argv[1]))))
