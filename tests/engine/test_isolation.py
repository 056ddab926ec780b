"""No kernel can take the notebook down, and nothing that was measured is lost."""

import importlib
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import support
from support import QUICK, saxpy, statuses

import gpubench as gb
from gpubench.engine import pool, supervisor
from gpubench.engine.locks import holding

pytestmark = pytest.mark.soak

PATIENCE = 60


def workers(process=None):
    children = (process or psutil.Process()).children(recursive=True)
    return [child for child in children if child.status() != psutil.STATUS_ZOMBIE]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def our_workers():
    children = psutil.Process().children()
    return [c for c in children if "gpubench.engine.worker" in command_of(c)]


def command_of(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def test_each_fault_costs_its_own_point_only():
    faults = [1, 0, 2, 3, 4, 5, 6, 7, 8]
    protocol = gb.Protocol(samples=1, warmup=0, timeout=1)
    ds = gb.run(saxpy(), {"FAULT": faults}, device="cpu", protocol=protocol)
    assert statuses(ds) == ["build_failed", "ok", "crashed", "timeout", *["wrong"] * 4, "ok"]
    messages = dict(zip(faults, ds.message.values, strict=True))
    assert "source:5:2: this one does not compile" in messages[support.BUILD_ERROR]
    assert "SIGSEGV" in messages[support.WILD_WRITE]
    assert "after 1 s" in messages[support.ENDLESS]
    assert "1 of 1,000 elements differ. The worst, at [7]" in messages[support.SKIPS_ONE]
    assert "past the end of arg0" in messages[support.PAST_THE_END]
    assert "before the start of arg0" in messages[support.BEFORE_THE_START]
    assert "changed arg1" in messages[support.WRITES_INPUT]
    assert (ds.time.notnull() == (ds.status == "ok")).all()
    assert (ds.verified == (ds.status == "ok")).all()


@pytest.mark.gpu
def test_a_gpu_fault_costs_its_own_point_only():
    ds = gb.run(saxpy(), {"FAULT": [1, 2, 0, 5, 6, 7, 8]}, device="gpu", protocol=QUICK)
    assert statuses(ds) == ["build_failed", "crashed", "ok", "wrong", "wrong", "wrong", "ok"]
    assert "source:5:2" in ds.message.values[0]


def test_a_build_has_a_deadline_of_its_own():
    doubling = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(40))
    source = f"#define M0 ;\n{doubling}#if SLOW\nvoid f() {{ M40 }}\n#endif\n{support.SAXPY}"
    gb.run(saxpy(source), {"SLOW": 0}, protocol=QUICK, device="cpu")
    with pytest.warns(gb.GpubenchWarning, match=r"Still building after 0\.5 s.*build_timeout"):
        ds = gb.run(
            saxpy(source), {"SLOW": 1}, protocol=gb.Protocol(build_timeout=0.5), device="cpu"
        )
    assert statuses(ds) == ["timeout"]


@pytest.mark.parametrize(
    ("fault", "status"), [("#error no", "build_failed"), ("void f() { M40 }", "timeout")]
)
def test_a_cpus_worker_builds_ahead_and_a_bad_build_costs_one_point(monkeypatch, fault, status):
    """The only other compiler is held up, so the measuring worker meets the bad build."""
    call, build, measured_by, built_by = pool.Worker.call, supervisor.Compilers._build, set(), set()

    def noting(worker, method, *arguments, **options):
        {"measure": measured_by, "build": built_by}.get(method, set()).add(worker)
        return call(worker, method, *arguments, **options)

    def late(compilers, *arguments):
        wait_for(lambda: built_by)
        return build(compilers, *arguments)

    monkeypatch.setattr(supervisor, "core_count", lambda: 2)
    monkeypatch.setattr(supervisor.Compilers, "_build", late)
    monkeypatch.setattr(pool.Worker, "call", noting)
    doubling = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(40))
    source = f"#define M0 ;\n{doubling}#if COPY == 3\n{fault}\n#endif\n{support.SAXPY}"
    protocol = gb.Protocol(samples=3, build_timeout=5)
    ds = gb.tune(
        saxpy(source), {"COPY": range(6)}, strategy="full", device="cpu", protocol=protocol
    )
    found = dict(zip(ds.COPY.values.tolist(), statuses(ds), strict=True))
    assert found == dict.fromkeys(range(6), "ok") | {3: status}
    assert status == "timeout" or built_by & measured_by  # a late worker is replaced


def test_cancel_stops_an_endless_kernel_and_keeps_the_rest():
    pool.close_all()
    job = gb.start(saxpy(), {"FAULT": [0, support.ENDLESS, 8]}, device="cpu", protocol=QUICK)
    wait_for(lambda: job.progress == (1, 3))
    assert statuses(job.partial()) == ["ok", "pending", "pending"]
    with pytest.raises(TimeoutError):
        job.result(timeout=0.5)
    (worker,) = our_workers()
    job.cancel()
    assert statuses(job.result()) == ["ok", "pending", "pending"]
    assert job.cancelled
    assert is_gone(worker)


def test_an_interrupt_returns_what_was_measured():
    def interrupt(job):
        if job.running:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(gb.GpubenchWarning, match="Interrupted after 1 of 2"):
            ds = gb.run(
                saxpy(), {"FAULT": [0, 3]}, device="cpu", protocol=QUICK, progress=interrupt
            )
    finally:
        signal.signal(signal.SIGINT, previous)
    assert statuses(ds) == ["ok", "pending"]


def test_a_worker_killed_from_outside_is_not_the_points_fault(tmp_path):
    def dies_once(y, x, a, n):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [y + a * x]

    assert statuses(gb.run(saxpy(reference=dies_once), protocol=QUICK)) == ["ok"]
    assert (tmp_path / "died").exists()


def test_a_reference_is_computed_once_for_each_problem_across_workers(tmp_path):
    def counted(y, x, a, n):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(f"{n}:{x.sum()} ")
        return [y + a * x]

    params = {"FAULT": [support.WILD_WRITE, 0], "n": [1000, 2000]}
    ds = gb.run(saxpy(reference=counted), params, protocol=QUICK)
    assert statuses(ds) == ["crashed", "crashed", "ok", "ok"]
    calls = (tmp_path / "calls").read_text().split()  # some are for other values of the inputs
    assert len(calls) == len(set(calls))
    assert {f"{n}:{support.saxpy_arguments(n)[1].array.sum()}" for n in (1000, 2000)} <= set(calls)


def test_after_kill_9_no_worker_is_left_and_the_same_call_resumes(tmp_path):
    script = textwrap.dedent("""
        import sys, gpubench as gb, support
        def report(job):
            print(job.progress[0], flush=True)
        faults = [0, 4, int(sys.argv[1])]
        ds = gb.run(support.saxpy(), {"FAULT": faults}, device="cpu", protocol=support.QUICK,
                    store="journal", progress=report)
        gb.save(ds, "results.nc")
    """)
    env = os.environ | {"PYTHONPATH": str(Path(support.__file__).parent)}
    command = [sys.executable, "-c", script]
    with subprocess.Popen([*command, "3"], cwd=tmp_path, env=env, stdout=subprocess.PIPE) as first:
        assert [first.stdout.readline() for _ in range(2)] == [b"1\n", b"2\n"]
        time.sleep(0.5)
        orphans = workers(psutil.Process(first.pid))
        first.kill()
    assert orphans
    wait_for(lambda: all(map(is_gone, orphans)))
    killed_at = time.time()
    subprocess.run([*command, "8"], cwd=tmp_path, env=env, check=True, capture_output=True)
    ds = gb.load(tmp_path / "results.nc")
    assert statuses(ds) == ["ok", "wrong", "ok"]
    assert (ds.measured_at < killed_at).values.tolist() == [True, True, False]


def test_a_journal_never_serves_a_stale_result(tmp_path):
    (tmp_path / "factor.h").write_text("#define FACTOR 1\n")
    source = tmp_path / "saxpy.cl"
    source.write_text('#include "factor.h"\n' + support.SAXPY.replace("+= a *", "+= FACTOR * a *"))

    def run(protocol=QUICK, **changes):
        kernel = saxpy(source, **changes)
        return gb.run(kernel, {"WG": [64]}, protocol=protocol, store=tmp_path / "journal")

    first = run()
    assert run().identical(first)
    for changed in (
        run(gb.Protocol(samples=2, warmup=0)),
        run(args=support.saxpy_arguments(1000)),
        run(global_size=2048),
        run(options="-cl-mad-enable"),
        run(reference=lambda y, x, a, n: [a * x + y]),
    ):
        assert changed.measured_at > first.measured_at
    (tmp_path / "factor.h").write_text("#define FACTOR 2\n")
    with pytest.warns(gb.GpubenchWarning, match="wrong"):
        run()
    source.write_text(support.SAXPY)
    assert run().source_hash != first.source_hash


def test_a_torn_record_is_measured_again(tmp_path):
    store = tmp_path / "journal"
    first = gb.run(saxpy(), {"n": [10, 20]}, protocol=QUICK, store=store)
    with sqlite3.connect(store) as db:
        db.execute("UPDATE points SET record = substr(record, 1, 30) WHERE rowid = 2")
    db.close()
    second = gb.run(saxpy(), {"n": [10, 20]}, protocol=QUICK, store=store)
    assert (second.measured_at == first.measured_at).values.tolist() == [True, False]


def test_an_unusable_journal_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("my notes, " * 50)
    with sqlite3.connect(tmp_path / "other") as db:
        db.execute("CREATE TABLE mine (x)")
    db.close()
    gb.run(saxpy(), protocol=QUICK, store=tmp_path / "newer")
    with sqlite3.connect(tmp_path / "newer") as db:
        db.execute("PRAGMA user_version = 99")
    db.close()
    causes = {"notes": "not a database", "other": "another program", "newer": "format 99.*Upgrade"}
    for name, cause in causes.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(gb.GpubenchError, match=cause):
            gb.run(saxpy(), store=tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(gb.GpubenchError, match="folder exists"):
        gb.run(saxpy(), store=tmp_path / "missing/journal")


def test_a_job_waits_for_its_device_and_keeps_its_journal_to_itself(tmp_path):
    with holding("cpu", threading.Event()):
        job = gb.start(saxpy(), device="cpu", protocol=QUICK, store=tmp_path / "journal")
        with pytest.raises(gb.GpubenchError, match="Another run is using it"):
            gb.run(saxpy(), store=tmp_path / "journal")
        time.sleep(1)
        released_at = time.time()
    assert job.result().measured_at > released_at


def test_a_job_is_not_changed_by_what_the_notebook_does_next():
    arguments = support.saxpy_arguments(1000)
    answer = arguments[0].array + 2 * arguments[1].array
    with holding("cpu", threading.Event()):
        kernel = saxpy(args=arguments, reference=lambda *_: [answer])
        job = gb.start(kernel, device="cpu", protocol=QUICK)
        arguments[1].array[:] = 0
    assert job.result().verified


def test_a_notebooks_globals_count_as_they_are_when_a_run_starts():
    cell = textwrap.dedent("""
        import gpubench as gb, support
        class Scaled(type(gb.apps()["floyd_warshall"])):
            def counts(self, problem, inputs, outputs):
                return gb.Counts(operations=setting)
        kernel = support.saxpy(defines=lambda: {"FAULT": setting})
    """)
    notebook = {"__name__": "__main__"}
    exec(cell, notebook)
    for notebook["setting"] in (7, 8):
        assert gb.run(notebook["Scaled"](), protocol=QUICK).operations == notebook["setting"]
    with holding("cpu", threading.Event()):
        job = gb.start(notebook["kernel"], {"n": [1, 2]}, device="cpu", protocol=QUICK)
        notebook["setting"] = support.BUILD_ERROR
    assert job.result().verified.all()


def test_repeats_use_fresh_workers_in_turns(tmp_path):
    def noting_the_process(n):
        with (tmp_path / "log").open("a") as log:
            log.write(f"{os.getpid()} ")
        return support.saxpy_arguments(n)

    protocol = gb.Protocol(samples=1, warmup=0, repeats=2)
    ds = gb.run(saxpy(args=noting_the_process), {"n": [10, 20]}, protocol=protocol)
    assert ds.status.dims == ("n", "repeat")
    assert ds.measured_at.sel(repeat=0).max() < ds.measured_at.sel(repeat=1).min()
    assert len(set((tmp_path / "log").read_text().split())) == 2


def test_an_idle_worker_ends_by_itself(monkeypatch):
    pool.close_all()
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.3)
    assert gb.run(saxpy(), protocol=QUICK).verified
    wait_for(lambda: not our_workers())


def test_a_journal_sees_inputs_that_come_from_a_file_and_allows_random_ones(tmp_path):
    size, store = str(tmp_path / "size.npy"), tmp_path / "journal"
    from_file = saxpy(args=lambda: support.saxpy_arguments(int(np.load(size))))
    for n in (10, 20):
        np.save(size, n)
        assert gb.run(from_file, protocol=QUICK, store=store).footprint == 8 * n

    def unseeded():
        x, y = np.random.default_rng().random((2, 9), np.float32)
        return [gb.InOut(y), gb.In(x), np.float32(2), np.int32(9)]

    first, again = (gb.run(saxpy(args=unseeded), protocol=QUICK, store=store) for _ in range(2))
    assert again.identical(first)


def test_a_users_script_counts_as_the_notebook_has_it(tmp_path, monkeypatch):
    (tmp_path / "my_sizes.py").write_text("N = 10\n")
    (tmp_path / "my_script.py").write_text(
        "import my_sizes, support\ndef args(): return support.saxpy_arguments(my_sizes.N)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    script = importlib.import_module("my_script")
    for script.my_sizes.N in (10, 30):
        ds = gb.run(saxpy(args=script.args), protocol=QUICK, store=tmp_path / "journal")
        assert ds.footprint == 8 * script.my_sizes.N


def test_a_drivers_settings_are_part_of_a_result(tmp_path, monkeypatch):
    first = gb.run(saxpy(), device="cpu", protocol=QUICK, store=tmp_path / "journal")
    monkeypatch.setenv("POCL_MAX_PTHREAD_COUNT", "1")
    monkeypatch.setenv("POCL_CPU_MAX_CU_COUNT", "1")
    assert gb.devices()[-1].compute_units == 1
    second = gb.run(saxpy(), device="cpu", protocol=QUICK, store=tmp_path / "journal")
    assert second.measured_at > first.measured_at


def test_a_reference_may_itself_call_gpubench():
    def by_another_run(*_):
        return [gb.compute(saxpy(), device="cpu")["arg0"]]

    assert gb.run(saxpy(reference=by_another_run), device="cpu", protocol=QUICK).verified


def test_new_launch_shapes_do_not_renew_a_solves_deadline():
    class Endless(type(gb.apps()["bfs"])):
        def solve(self, ctx):
            b = ctx.buffers
            for items in range(1, 200):
                ctx.launch("start_search", items, None, b.levels, b.found, b.deepest, 1)
                time.sleep(0.2)

    with pytest.warns(gb.GpubenchWarning, match="Still running after 0.3 s"):
        gb.run(
            Endless(),
            {"n": 9, "variant": "baseline"},
            device="cpu",
            protocol=gb.Protocol(timeout=0.3),
        )
