"""How a run scales over a Dask cluster, with SIMULATED devices of fixed latency.

The scheduler, the workers, their children and the journal are real, and all on this machine's
loopback. Each worker claims a host and a card of its own, and a point there only sleeps.
"""

import contextlib
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from distributed import Client

import gpubench as gb

CARD = "Simulated card"
WORKERS = 8
LATENCY = 0.5
POINTS = 480
BASELINE_POINTS = 10
TRIALS = 120
RUSHED_POINTS = 800
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
ONE_SAMPLE = gb.Protocol(samples=1, warmup=0)


def simulate_a_card():
    """Give this process, and those that it starts, a card of the tests' back end."""
    folder = str(Path(__file__).resolve().parents[1] / "tests" / "pretend_backend")
    sys.path.append(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), folder]))
    os.environ["PRETEND_CARDS"] = json.dumps([{"name": CARD, "backend": "portable"}])
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # hides any real card


def simulate_a_host(dask_worker):
    from gpubench.cluster import survey

    platform.node = survey.machine = lambda: f"simulated-{dask_worker.name}"


def sleeping(latency):
    """A point takes `latency` once in the timed worker, and once in a journal's observed one."""
    latest = [None]

    def solve(k):
        if k != latest[0]:
            latest[0] = k
            time.sleep(latency)
        return 1

    return gb.Function(solve, sync=lambda: None, reference=lambda: 1)


@contextlib.contextmanager
def cluster(folder):
    """A client, and its scheduler's process."""
    meeting = ["--scheduler-file", str(folder / "scheduler.json"), *LOOPBACK]

    def start(role, *more):
        command = [sys.executable, "-m", "dask", role, *meeting, *more]
        locks = {"GPUBENCH_LOCK_DIR": tempfile.mkdtemp(dir=folder)}  # each host has its own
        return subprocess.Popen(command, env=os.environ | locks, stderr=subprocess.DEVNULL)

    processes = [start("scheduler", "--port", "0")]
    try:
        for number in range(WORKERS):
            processes.append(start("worker", "--no-nanny", "--nthreads=1", f"--name={number}"))
        with Client(scheduler_file=meeting[1]) as client:
            client.wait_for_workers(WORKERS, timeout=120)
            client.run(simulate_a_host)
            yield client, psutil.Process(processes[0].pid)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def timed(function, latency, points, folder, **options):
    """The seconds of a whole call, with a journal, and its results."""
    store = Path(tempfile.mkdtemp(dir=folder), "journal")
    options |= {"device": CARD, "protocol": ONE_SAMPLE, "store": store, "progress": False}
    started = time.perf_counter()
    ds = function(sleeping(latency), {"k": range(points)}, **options)
    assert ds.verified.all()
    return time.perf_counter() - started, ds


def steady_rate(measured_at):
    """Points a second over the middle four fifths, which leaves out starting and the last few."""
    times = sorted(measured_at.values)
    middle = times[len(times) // 10 : -(len(times) // 10)]
    return (len(middle) - 1) / (middle[-1] - middle[0])


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def main(folder):
    simulate_a_card()
    alone = steady_rate(timed(gb.run, LATENCY, BASELINE_POINTS, folder)[1].measured_at)
    print(f"Simulated devices, {LATENCY:g} s a point, on {psutil.cpu_count()} real cores")
    print(f"one device without Dask    {alone:7.2f} points/s")
    ideal = WORKERS * alone
    with cluster(folder) as (client, scheduler):
        gb.devices(executor=client)
        seconds, ds = timed(gb.run, LATENCY, POINTS, folder, executor=client)
        assert len(set(ds.host.values)) == WORKERS
        whole, steady = POINTS / seconds, steady_rate(ds.measured_at)
        print(f"{WORKERS} workers, {POINTS} points")
        print(f"  the whole call           {whole:7.2f} points/s, {whole / ideal:.0%} (target 85%)")
        print(f"  once started             {steady:7.2f} points/s, {steady / ideal:.0%}")

        _, ds = timed(gb.tune, LATENCY, 10 * TRIALS, folder, executor=client, budget=TRIALS)
        # Finalists carry the time of their finals, so the others stand for their share of all.
        screened = ds.measured_at[~ds.finalist]
        rate = steady_rate(screened) * TRIALS / screened.size
        print(f"  screening, 'auto'        {rate:7.2f} points/s, {rate / ideal:.0%}")

        processes = {"client": psutil.Process(), "scheduler": scheduler}
        before = {name: cpu_seconds(process) for name, process in processes.items()}
        _, ds = timed(gb.run, 0, RUSHED_POINTS, folder, executor=client)
        print(f"with no latency            {steady_rate(ds.measured_at):7.0f} points/s, measured")
        for name, process in processes.items():
            each = (cpu_seconds(process) - before[name]) / RUSHED_POINTS
            limit = f"{1 / each:7.0f} points/s, estimated from {each * 1e3:.1f} ms of CPU a point"
            print(f"  {name + ' saturates at':25}{limit}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
