"""Full disks, damage, rivals and kills give a clear message and leave earlier results whole."""

import contextlib
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support import saxpy

import gpubench as gb
from gpubench.core import files
from gpubench.core.errors import Cancelled, Killed, PointError, Status
from gpubench.core.record import Estimate, Record
from gpubench.engine import locks, pool
from gpubench.engine.journal import Journal, read_journal
from gpubench.engine.pool import Worker
from gpubench.engine.request import read_request

pytestmark = pytest.mark.soak

ROOT = Path(__file__).parents[2]

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(scope="module")
def point():
    request = read_request(saxpy(), {}, "cpu", None)
    return request.entries[0].point({}, request.devices[0])


def numbered(number):
    return Record(status=Status.OK, samples=[number + 0.5] * 50, measured_at=number)


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, timeout=60, **options).returncode


def test_damage_anywhere_in_a_journal_gives_true_records_or_a_message(tmp_path, point):
    path, rng = tmp_path / "journal", random.Random(0)
    with contextlib.closing(Journal(path)) as journal:
        for number in range(12):
            journal.put(str(number), point, numbered(number))
    whole, outcomes = path.read_bytes(), set()
    for _ in range(150):
        # Pages begin with their structure, and end with their records.
        start = rng.randrange(0, len(whole), 4096) + rng.choice([rng.randrange(24), 4000])
        damage = rng.randbytes(rng.choice([1, 8]))
        path.write_bytes(whole[:start] + damage + whole[start + len(damage) :])
        try:
            found = read_journal(path)
            assert len(found.entries) == 12 or found.lost or found.has_gaps
            for _, record in found.entries:
                assert list(record.samples) == numbered(record.measured_at).samples
            with contextlib.closing(Journal(path)) as journal:
                records = {n: journal.get(str(n)) for n in range(12)}
            assert all(r is None or list(r.samples) == [n + 0.5] * 50 for n, r in records.items())
            outcomes.add("read")
        except gb.GpubenchError as error:
            assert str(path) in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_record_without_a_checksum_is_trusted_and_an_old_journal_takes_new_ones(tmp_path, point):
    path = shutil.copy(ROOT / "tests/fixtures/journal_2.sqlite", tmp_path)
    before = [record.measured_at for _, record in read_journal(path).entries]
    assert Path(path).read_bytes() == (ROOT / "tests/fixtures/journal_2.sqlite").read_bytes()
    with contextlib.closing(Journal(path)) as journal:
        journal.put("new", point, numbered(1))
    found = read_journal(path)
    assert [record.measured_at for _, record in found.entries] == [1, *before]
    assert len(before) == 2 and not found.lost and not found.has_gaps


def test_a_journal_names_the_device_that_measured_a_point(tmp_path, point):
    record = numbered(0)
    record.protocol, record.time = gb.Protocol().to_json(), Estimate(1, 1, 1)
    record.readings.notes |= {"device_id": "cuda:1", "driver": "580", "devices_at_once": "2"}
    with contextlib.closing(Journal(tmp_path / "journal")) as journal:
        journal.put("key", point, record)
    ds = gb.load(tmp_path / "journal")
    assert (ds.device_id.item(), ds.driver.item()) == ("cuda:1", "580")
    assert not {"device_id_", "driver_", "devices_at_once"} & set(ds.variables)


def test_threads_share_a_journal(tmp_path, point):
    def write_and_read(number):
        journal.put(str(number), point, numbered(number))
        return journal.get(str(number)).measured_at

    with (
        contextlib.closing(Journal(tmp_path / "a ?#%.db")) as journal,
        ThreadPoolExecutor(4) as pool,
    ):
        assert list(pool.map(write_and_read, range(200))) == list(range(200))
    assert len(read_journal(tmp_path / "a ?#%.db").entries) == 200


def test_a_journal_in_use_keeps_out_other_programs_too(tmp_path):
    with contextlib.closing(Journal(tmp_path / "journal")):
        (tmp_path / "journal").read_bytes()
        db = sqlite3.connect(tmp_path / "journal", timeout=0)
        with contextlib.closing(db), pytest.raises(sqlite3.OperationalError, match="locked"):
            db.execute("SELECT * FROM points")


def test_a_forked_child_keeps_no_lock_or_worker_of_a_killed_parent(tmp_path):
    script = """if True:
        import os, sys, threading
        from gpubench.engine import journal, locks, pool
        held, worker = journal.Journal(sys.argv[1]), pool.Worker()
        with locks.holding("forked", threading.Event()):
            if os.fork() == 0:
                print(worker._process.pid, flush=True)
                os._exit(len(sys.stdin.read()))
            os.kill(os.getpid(), 9)
    """
    command = [sys.executable, "-c", script, tmp_path / "journal"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        assert parent.wait() == -signal.SIGKILL
        Journal(tmp_path / "journal").close()
        with locks.holding("forked", stopped()), contextlib.suppress(psutil.NoSuchProcess):
            give_up_at = time.monotonic() + 60
            while psutil.Process(worker).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < give_up_at
                time.sleep(0.02)


def stopped():
    """With this, `holding` raises rather than wait."""
    stop = threading.Event()
    stop.set()
    return stop


def test_a_lock_file_is_removed_at_exit_unless_it_is_held(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUBENCH_LOCK_DIR", str(tmp_path))
    monkeypatch.setattr(locks, "_lock_files", set())
    with locks.holding("card", stopped()):
        locks._remove_lock_files()
        with pytest.raises(Cancelled), locks.holding("card", stopped()):
            pass
    locks._remove_lock_files()
    assert not list(tmp_path.iterdir())


def test_a_lock_on_a_file_that_was_just_removed_does_not_count(tmp_path, monkeypatch):
    def open_then_lose(path):
        descriptor = opening(path)
        path.unlink()
        return descriptor

    opening = locks._open_lock_file
    monkeypatch.setenv("GPUBENCH_LOCK_DIR", str(tmp_path))
    monkeypatch.setattr(locks, "_open_lock_file", open_then_lose)
    with pytest.raises(Cancelled), locks.holding("card", stopped()):
        pass


class Runs:
    """Unpickled in a worker, it runs the code."""

    def __init__(self, code):
        self.code = "import os, sys, time\n" + code

    def __reduce__(self):
        return exec, (self.code,)


def test_a_worker_that_is_slow_to_die_of_a_kill_is_still_not_blamed(monkeypatch):
    monkeypatch.setattr(pool, "REAP_SECONDS", 0.01)
    dying = Runs("os.close(int(sys.argv[1])); time.sleep(0.3); os.kill(os.getpid(), 15)")
    with pytest.raises(Killed, match="SIGTERM"):
        Worker().call("devices", dying)


def test_our_own_kill_is_not_taken_for_anothers(monkeypatch):
    monkeypatch.setattr(pool, "VERDICT_SECONDS", 0.2)
    mute = Runs("os.close(int(sys.argv[1])); time.sleep(60)")
    with pytest.raises(PointError, match="stopped answering") as caught:
        Worker().call("devices", mute)
    assert not isinstance(caught.value, Killed)


@on_linux
def test_a_writer_that_is_killed_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "results").write_text("#Nants")
    script = """if True:
        import os, sys
        from gpubench.core.files import write_whole
        os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
        write_whole(sys.argv[1], b"new", "beanfarmer")
    """
    assert python(script, tmp_path / "results") == -signal.SIGKILL
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"results": "#Nants"}


@pytest.mark.parametrize("nameless", [True, False])
def test_a_file_of_the_longest_name_is_replaced_and_keeps_its_mode(tmp_path, monkeypatch, nameless):
    if not nameless:
        monkeypatch.setattr(files, "OPEN_FILES", str(tmp_path / "missing"))
    path = tmp_path / ("n" * 255)
    path.touch(0o640)
    files.write_whole(path, b"new", "text")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)
    assert list(tmp_path.iterdir()) == [path]


def test_save_does_not_destroy_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(gb.GpubenchError, match="not a regular file"):
        gb.save(gb.load(ROOT / "tests/fixtures/results_1.nc"), tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
