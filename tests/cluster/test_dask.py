"""A real scheduler and worker processes on loopback. Each worker pretends to be its own host."""

import os
import platform
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
from pretend_cluster import loopback, until
from support import BUILD_ERROR, ENDLESS, QUICK, WILD_WRITE, saxpy, statuses

import gpubench as gb
from gpubench.backends.opencl import pocl
from gpubench.cluster import executor as cluster_module
from gpubench.cluster.remote import RemoteSupervisor
from gpubench.engine import scheduler
from gpubench.engine.executor import Lost
from gpubench.engine.metrics import known_metrics, unavailable

pytest.importorskip("distributed")
pytestmark = [
    pytest.mark.soak,
    pytest.mark.filterwarnings("ignore:The winner is statistically tied"),
]

# Its time is made of its parameter and of the host's own variable.
SCRIPT = "echo {k} >> $LOG; sleep 0.01; echo $(( (100 + {k}) * SLOWNESS ))"


def uneven(log):
    env = {"LOG": str(log)}
    return gb.Command(["sh", "-c", SCRIPT], env=env, parse=r"(?P<time>\d+)", time_unit="us")


def assert_timed_where_it_says(ds):
    slowness = ds.host.copy(data=np.where(ds.host == "b", 2, 1))
    ratio = ds.time / ((100 + ds.k) * slowness * 1e-6)
    np.testing.assert_allclose(ratio, 1)


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory):
    with loopback(tmp_path_factory.mktemp("hosts")) as started:
        started.start("a", variables={"SLOWNESS": "1", "OMP_NUM_THREADS": "7"})
        started.start("b", variables={"SLOWNESS": "2", "OMP_NUM_THREADS": "7"})
        started.wait()
        yield started


@pytest.fixture
def client(two_hosts):
    return two_hosts.client


@pytest.fixture
def empty(tmp_path):
    with loopback(tmp_path) as started:
        yield started


def children(started):
    return [c for w in started.workers.values() for c in psutil.Process(w.pid).children()]


def test_devices_are_listed_by_model_with_their_hosts(client):
    listed = gb.devices(executor=client)
    assert [device.name for device in listed] == [device.name for device in gb.devices()]
    assert listed[0].hosts == ("a", "b") and "a, b" in repr(listed)
    with pytest.raises(gb.GpubenchError, match=r"is a cluster's device\. Give its client"):
        gb.run(saxpy(), device=listed[0])
    with pytest.raises(gb.GpubenchError, match="No device matches 'abacus'"):
        gb.run(saxpy(), device="abacus", executor=client)
    with pytest.raises(gb.GpubenchError, match="must be a Dask client, not a str"):
        gb.run(saxpy(), executor="tcp://127.0.0.1:8786")


def test_a_host_gets_the_runtime_when_a_kernel_needs_it_or_says_that_it_lacks_one(empty, tmp_path):
    if not pocl.is_installed():
        pytest.skip("this machine has a runtime of its own, so none was downloaded")
    bare = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    empty.start("offline", variables=bare | {"GPUBENCH_RUNTIME_DIR": str(tmp_path / "none")})
    empty.wait()
    options = {"protocol": QUICK, "executor": empty.client}
    lack = "offline cannot run kernels on its CPU. GPUBENCH_OFFLINE forbids"
    with pytest.raises(gb.GpubenchError, match=lack):
        gb.run(saxpy(), **options)
    variables = bare | {"GPUBENCH_RUNTIME_DIR": str(tmp_path / "downloaded")}
    empty.start("online", variables=variables, download=str(pocl.folder()))
    empty.wait()
    assert gb.run(gb.Function(lambda: 1), **options).status == "ok"
    assert not (tmp_path / "downloaded").exists()
    with pytest.warns(gb.GpubenchWarning, match=lack):
        ds = gb.run(saxpy(), {"n": [10, 20, 30]}, **options)
    assert ds.verified.all() and set(ds.host.values) == {"online"}


def test_a_faulty_kernel_costs_its_point_and_no_dask_worker(client):
    workers, began = set(client.nthreads()), time.time()
    faults = {"FAULT": [0, BUILD_ERROR, WILD_WRITE]}
    options = {"device": "cpu", "protocol": QUICK, "executor": client}
    ds = gb.run(saxpy(), faults, metrics=["local_memory"], **options)
    assert statuses(ds) == ["ok", "build_failed", "crashed"]
    assert set(ds.host.values) == {"a", "b"} and ds.local_memory[0] == 0
    assert (ds.measured_at > began).all() and set(client.nthreads()) == workers
    with pytest.raises(gb.GpubenchError, match="Cannot tune for temperature on"):
        gb.tune(saxpy(), objective="temperature", **options)
    again = gb.rerun(ds.isel(FAULT=[0]), saxpy(), executor=client)
    assert again.verified.all() and again.host.item() in "ab"


def test_inputs_travel_once_to_each_host_and_pools_are_the_clients(client, monkeypatch):
    sent, scatter = [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda data, **k: sent.append(k) or scatter(data, **k))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    x = np.arange(100_000.0)
    threads = gb.Function(
        lambda x, k: time.sleep(0.01) or int(os.environ["OMP_NUM_THREADS"]) + x[1],
        setup=lambda: x,
        reference=lambda x: 4,
    )
    ds = gb.run(threads, {"k": range(20)}, protocol=QUICK, executor=client)
    assert ds.verified.all() and set(ds.host.values) == {"a", "b"}
    assert sorted(each["workers"][0] for each in sent) == sorted(client.nthreads())


def test_repeats_and_rivals_of_a_problem_stay_on_one_device(client, tmp_path):
    command = gb.Command(**vars(uneven(tmp_path / "log")) | {"problem": ["n"]})
    protocol = gb.Protocol(samples=1, warmup=0, repeats=2)
    with pytest.warns(gb.GpubenchWarning, match="'n' is named by no argument"):
        ds = gb.run(command, {"n": [1, 2], "k": range(3)}, protocol=protocol, executor=client)
    assert sorted(set(ds.host.sel(n=n).values.ravel()) == {"a"} for n in (1, 2)) == [False, True]
    assert all(len(set(ds.host.sel(n=n).values.ravel())) == 1 for n in (1, 2))
    assert_timed_where_it_says(ds)


def test_a_search_is_spread_and_resumes_on_other_hosts(client, empty, tmp_path):
    log = tmp_path / "log"
    call = {"budget": 40, "protocol": QUICK, "store": tmp_path / "journal"}
    empty.start("c", variables={"SLOWNESS": "1"})
    ds = gb.tune(uneven(log), {"k": range(300)}, executor=client, **call)
    assert set(ds.host.values[15:]) == {"a", "b"} and set(ds.host.values[ds.finalist]) == {"a"}
    assert ds.search_step.values.tolist() == list(range(1, 41))
    assert_timed_where_it_says(ds)
    assert gb.tune(uneven(log), {"k": range(300)}, executor=empty.client, **call).identical(ds)


@pytest.mark.filterwarnings("ignore:.*wrong")
def test_a_run_resumes_until_a_file_that_a_host_read_is_edited(client, tmp_path):
    (tmp_path / "main.sh").write_text("if [ $1 = 3 ]; then cat part; else echo 2; fi")
    command = gb.Command(
        ["sh", "main.sh", "{k}"], cwd=tmp_path, parse={"v": int}, reference=lambda: {"v": 2}
    )
    options = {"protocol": QUICK, "executor": client, "store": tmp_path / "journal"}
    (tmp_path / "part").write_text("2")
    first = gb.run(command, {"k": range(4)}, **options)
    assert gb.run(command, {"k": range(4)}, **options).identical(first)
    (tmp_path / "part").write_text("3")
    assert statuses(gb.run(command, {"k": range(4)}, **options)) == ["ok", "ok", "ok", "wrong"]


def test_a_point_that_always_loses_its_worker_is_given_up(client, monkeypatch, tmp_path):
    measure, tries = RemoteSupervisor.measure, []

    def fatal(self, point, task):
        if point.config["k"] == 1:
            tries.append(point)
            raise Lost("The Dask worker was lost.", was_at_work=True)
        return measure(self, point, task)

    monkeypatch.setattr(RemoteSupervisor, "measure", fatal)
    options = {"protocol": QUICK, "executor": client, "store": tmp_path / "journal"}
    ds = gb.run(uneven(tmp_path / "log"), {"k": range(3)}, **options)
    assert statuses(ds) == ["ok", "crashed", "ok"] and len(tries) == 3
    assert "lost. That happened 3 times" in ds.message.values[1]
    assert sorted(gb.load(options["store"]).k.values) == [0, 2]


def test_the_client_does_nothing_while_its_own_cpu_is_timed(client, monkeypatch, tmp_path):
    monkeypatch.setattr("gpubench.cluster.survey.machine", lambda: "a")
    (ours,) = (a for a, name in client.run(lambda: platform.node()).items() if name == "a")
    measure, timing, seen = RemoteSupervisor.measure, set(), []

    def noted(self, point, task):
        timing.add(self._connection.address)
        try:
            return measure(self, point, task)
        finally:
            timing.remove(self._connection.address)

    monkeypatch.setattr(RemoteSupervisor, "measure", noted)
    options = {"protocol": QUICK, "progress": lambda job: seen.append(ours in timing)}
    ds = gb.run(uneven(tmp_path / "log"), {"k": range(10)}, executor=client, **options)
    assert set(ds.host.values) == {"a", "b"} and seen == [False] * 11


def test_stop_ends_an_endless_kernel_on_its_host(two_hosts):
    job = gb.start(saxpy(), {"FAULT": [0, ENDLESS]}, device="cpu", executor=two_hosts.client)
    until(lambda: job.progress[0] == 1)
    spinning = max(children(two_hosts), key=lambda child: child.cpu_percent(0.2))
    job.cancel()
    assert statuses(job.result(20)) == ["ok", "pending"] and job.cancelled
    until(lambda: not spinning.is_running(), 20)


def test_results_are_saved_and_loaded_beside_a_default_client(client, tmp_path):
    ds = gb.load(Path(__file__).parents[1] / "fixtures/results_1.nc")
    with type(client)(client.scheduler.address):
        gb.save(ds, tmp_path / "results.nc")
        assert gb.load(tmp_path / "results.nc").identical(ds)


def test_a_closed_client_raises_nothing_in_a_widgets_background_checks(client):
    with type(client)(client.scheduler.address, set_as_default=False) as other:
        device = gb.devices(executor=other)[0]
    assert unavailable(device, known_metrics(()).values()) == {}


def test_what_a_local_cluster_leaves_in_the_client_is_dropped_or_warned_of(client, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    trims = gb.Function(lambda: int("MALLOC_TRIM_THRESHOLD_" in os.environ), reference=lambda: 0)
    for executor in (None, client):
        with pytest.warns(gb.GpubenchWarning, match="Dask cluster has set OMP_NUM_THREADS=1"):
            assert gb.run(trims, protocol=QUICK, executor=executor).verified.all()


def test_a_host_with_other_files_is_refused(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.h").write_text("#define MINE 1\n")
    kernel = gb.Kernel('#include "mine.h"\n__kernel void k() {}', "k", global_size=1)
    with pytest.raises(gb.GpubenchError, match=r"On [ab]: It lacks the source or the headers of k"):
        gb.run(kernel, device="cpu", executor=client)


def test_the_widgets_list_the_clusters_devices_and_run_there(client, monkeypatch):
    monkeypatch.setattr("gpubench.widgets.controls.unavailable", lambda *_: {})  # for speed
    explorer = gb.Explorer([saxpy()], executor=client)
    assert "2 on a, b" in explorer._devices.children[1].value
    assert "executor=client" in explorer._code.value
    tuner = gb.Tuner([(saxpy(), {"WG": [64]})], executor=client)
    for widget in (explorer, tuner):
        widget._panel.run_button.click()
        ds = widget._panel.job.result()
        assert ds.verified.all() and set(ds.host.values.ravel()) <= {"a", "b"}


def test_a_host_tries_a_function_to_see_whether_it_uses_its_card(empty):
    class OnAGpu:
        def __dlpack_device__(self):
            return 2, 0

    empty.start("first", card="Ace")
    empty.wait()
    versions = {"card": lambda: OnAGpu(), "host": lambda: 1}
    versions = {name: gb.Function(fn, sync=lambda: None) for name, fn in versions.items()}
    ds = gb.run(versions, protocol=QUICK, executor=empty.client)
    assert statuses(ds) == ["ok"] * 2 and ds.device_kind.values.tolist() == ["gpu", "cpu"]


def test_a_lost_workers_points_go_to_a_late_one_of_the_same_model(empty, tmp_path):
    def work(k):
        if k == 2 and not (tmp_path / "reached").exists():
            (tmp_path / "reached").write_text(str(os.getpid()))
            time.sleep(600)

    empty.start("first", card="Ace")
    empty.start("other", card="Bee")
    empty.start("old", card="Ace", release="0.0.1")
    empty.wait()
    function, store = gb.Function(work, sync=lambda: None), tmp_path / "journal"
    options = {"device": "Ace", "protocol": QUICK, "store": store, "executor": empty.client}
    job = gb.start(function, {"k": range(5)}, **options)
    until(lambda: job.progress[0] == 2 and (tmp_path / "reached").exists())
    orphans = children(empty)
    empty.kill("first")
    until(lambda: job.activity == "waiting for a worker with Ace")
    empty.start("late", card="Ace")
    with pytest.warns(gb.GpubenchWarning, match="left out: old has gpubench 0.0.1, and the client"):
        ds = job.result(120)
    assert statuses(ds) == ["ok"] * 5
    assert ds.host.values.tolist() == ["first"] * 2 + ["late"] * 3
    assert Counter(gb.load(store).k.values.tolist()) == Counter(range(5))
    until(lambda: not any(c.is_running() and c.status() != "zombie" for c in orphans))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "PATIENCE_SECONDS", 0.1)
        (tmp_path / "reached").unlink()
        job = gb.start(function, {"k": [1, 2]}, **options | {"store": None})
        until((tmp_path / "reached").exists)
        empty.kill("late")
        with pytest.raises(gb.GpubenchError, match="No worker has had Ace for") as raised:
            job.result(60)
    assert statuses(raised.value.partial) == ["ok", "pending"]


def test_one_card_that_two_workers_show_as_two_models_serves_both(empty, monkeypatch):
    monkeypatch.setattr(scheduler, "PATIENCE_SECONDS", 0.1)
    for mode in "12":
        empty.start(mode, host="a", card="Ace", variables={"GPU_MODE": mode})
    empty.wait()
    mode = gb.Command(["sh", "-c", "echo $GPU_MODE"], parse=r"(?P<time>\d+)", time_unit="us")
    protocol = gb.Protocol(samples=1, warmup=0, repeats=2)
    devices = [device for device in gb.devices(executor=empty.client) if device.kind == "gpu"]
    ds = gb.run(mode, device=devices, protocol=protocol, executor=empty.client)
    for mode in (1, 2):
        assert (ds.time.sel(device=f"Ace [GPU_MODE={mode}]") == mode * 1e-6).all()


def test_namesakes_from_separate_calls_load_from_one_journal_under_two_labels(empty, tmp_path):
    command = gb.Command(["sh", "-c", "echo $GPU_MODE"], parse=r"(?P<time>\d+)", time_unit="us")
    options = {"protocol": QUICK, "store": tmp_path / "journal", "executor": empty.client}
    for mode, labels in [("1", ["Ace"]), ("2", ["Ace [GPU_MODE=1]", "Ace [GPU_MODE=2]"])]:
        empty.start(mode, card="Ace", variables={"GPU_MODE": mode})
        empty.wait()
        assert gb.run(command, device="Ace", **options).device == "Ace"
        empty.kill(mode)
        empty.wait()
        ds = gb.load(tmp_path / "journal")
        assert ds.device.values.tolist() == labels and ds.time[-1] == int(mode) * 1e-6
        assert not any("traits" in name for name in ds.variables)


CLIENT = """
import sys, pathlib, time, distributed, gpubench as gb
folder = pathlib.Path(sys.argv[2])
def work(k):
    with (folder / "log").open("a") as log:
        log.write(f"{k} ")
    if k >= 4 and (folder / "hang").exists():
        (folder / f"reached {k}").touch()
        time.sleep(600)
with distributed.Client(sys.argv[1]) as client:
    protocol = gb.Protocol(samples=1, warmup=0)
    options = {"protocol": protocol, "store": folder / "journal", "executor": client}
    gb.save(gb.run(gb.Function(work), {"k": range(8)}, **options), folder / "results.nc")
"""


def test_a_killed_client_leaves_nothing_running_and_resumes(two_hosts, tmp_path):
    command = [sys.executable, "-c", CLIENT, two_hosts.client.scheduler.address, str(tmp_path)]
    (tmp_path / "hang").touch()
    before = children(two_hosts)
    with subprocess.Popen(command) as first:
        try:
            until(lambda: len(list(tmp_path.glob("reached*"))) == 2)
            at_work = [child for child in children(two_hosts) if child not in before]
        finally:
            first.kill()
    assert len(at_work) >= 4  # on each host an observed worker and its tracer, and any timed one
    until(lambda: not any(child.is_running() for child in at_work), 30)
    for name in ("hang", "log"):
        (tmp_path / name).unlink()
    restarted = time.time()
    subprocess.check_call(command)
    ds = gb.load(tmp_path / "results.nc")
    assert statuses(ds) == ["ok"] * 8
    # Calls are not counted: two hosts may each solve a stored point again at the same moment.
    assert (ds.measured_at > restarted).values.tolist() == [False] * 4 + [True] * 4


def test_a_cluster_with_no_worker_or_no_scheduler_says_so(empty, monkeypatch):
    monkeypatch.setattr(cluster_module, "FIRST_WORKER_SECONDS", 0)
    with pytest.raises(gb.GpubenchError, match=r"No Dask worker has answered.*wait_for_workers"):
        gb.run(saxpy(), executor=empty.client)
    empty.client.close()
    with pytest.raises(gb.GpubenchError, match="The Dask client has no scheduler: it is closed"):
        gb.devices(executor=empty.client)
