"""Reading CUPTI's records with no card: a stand-in hands over those that a test makes up."""

import ctypes
import struct
from unittest import mock

import pytest

pytest.importorskip("cuda.core", reason="needs the extra `cuda`")

from gpubench.backends.cuda import card, cupti, streams
from gpubench.core.errors import PointError
from gpubench.core.record import Estimate, Record
from gpubench.measure.runner import Timing, averaged
from gpubench.workloads.function_timers import CardTimer, is_mostly_on_the_host

RECORD_BYTES = 216


class Library:
    """Lays records out as cupti_activity.h does, each in a buffer of its own."""

    def __init__(self):
        self.records, self.lost, self._names, self._unread = [], 0, [], set()

    def kernel(self, name, start, end):
        self._names.append(ctypes.create_string_buffer(name.encode()))
        address = ctypes.addressof(self._names[-1])
        self.records.append(struct.pack("I12xQQ60xI8xQ", 10, start, end, len(self._names), address))

    def fill(self, word, start, end):
        self.records.append(struct.pack("II8xQQ", 2, word, start, end))

    def copy(self, start, end):
        self.records.append(struct.pack("IBBB9xQQ", 1, 2, 3, 1, start, end))

    def cuptiSubscribe(self, *arguments):
        return 0

    cuptiActivityEnable = cuptiActivityDisable = cuptiSubscribe

    def cuptiActivityRegisterCallbacks(self, lend, take_back):
        self._lend, self._take_back = lend, take_back

    def cuptiActivityFlushAll(self, flag):
        while self.records:
            address, size, most = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
            self._lend(address, size, most)
            ctypes.memmove(address, record := self.records.pop(), len(record))
            self._unread.add(address.value)
            self._take_back(None, 0, address, size, RECORD_BYTES)

    def cuptiActivityGetNextRecord(self, buffer, filled, record):
        record._obj.value = address = ctypes.addressof(buffer)
        is_over = address not in self._unread
        self._unread.discard(address)
        return is_over

    def cuptiActivityGetNumDroppedRecords(self, context, stream, count):
        count._obj.value, self.lost = self.lost, 0


@pytest.fixture
def library():
    return Library()


@pytest.fixture
def trace(library):
    trace = cupti.Trace(library, (cupti.KERNEL,))
    assert trace.start()
    return trace


@pytest.fixture
def timer(library, trace, monkeypatch):
    """Its card's markers run from 1,000 to 1,900 ns."""
    driver = mock.Mock()
    driver.cuMemsetD32 = lambda address, word, count: library.fill(word, 1000, 1900)
    for name, value in {"driver": driver, "checked": id, "Memory": mock.Mock()}.items():
        monkeypatch.setattr(card, name, value)
    monkeypatch.setattr(cupti, "start_trace", lambda *kinds: trace)
    traced = card.Card()
    assert traced.is_traced
    return CardTimer(traced, lambda result: None, "f")


def test_a_call_is_the_union_of_its_work_and_none_of_what_came_before(library, timer):
    def call():
        library.kernel("_Z4leftPf", 10_000, 13_000)
        library.kernel("right", 12_000, 14_000)
        library.kernel("right", 20_000, 21_000)
        library.copy(22_000, 22_500)
        library.fill(0, 23_000, 23_250)

    library.kernel("restore", 100, 900)
    timing = timer.read(call, 1)
    assert (timing.time, timing.span, timing.fault) == (5750e-9, 13_250e-9, None)
    assert timing.launches == {"left": 1, "right": 2, "memcpy DtoH": 1, "memset": 1}
    assert timing.kernel_times["right"] == 3000e-9 and timer.floor(1) == 900e-9


@pytest.mark.parametrize(
    ("mishap", "fault"),
    [
        (lambda library: setattr(library, "lost", 1), "lost records"),
        (lambda library: library.records.pop(0), "lost records"),
        (lambda library: library.records.pop(), "no work"),
    ],
)
def test_a_sample_that_lacks_records_is_refused(library, timer, mishap, fault):
    def call():
        library.kernel("k", 2000, 3000)

    assert timer.read(call, 1).fault is None
    assert fault in timer.read(lambda: (call(), mishap(library)), 1).fault


def test_a_function_that_gives_no_work_or_gives_it_late_is_invalid(library, timer):
    with pytest.raises(PointError, match="gave the card no work"):
        timer.read(lambda: None, 1)
    timer.read(lambda: library.kernel("early", 2000, 3000), 1)
    library.kernel("late", 9000, 9900)
    with pytest.raises(PointError, match="another thread queued late"):
        timer.refuse_late_work()
    with pytest.raises(PointError, match="another thread queued unfinished"):
        timer.read(lambda: library.kernel("unfinished", 0, 0), 1)


@pytest.mark.parametrize(
    ("time", "launches", "wall", "is_noted"),
    [
        (5e-6, 2, 5e-3, True),
        (2e-6, 1, 6e-5, False),
        (4e-4, 200, 5e-3, False),
        (1e-3, 1, 5e-3, False),
    ],
)
def test_computing_on_the_host_is_noted_but_queueing_is_not(time, launches, wall, is_noted):
    times = {"time": Estimate(time), "wall_time": Estimate(wall)}
    record = Record(timer="CUPTI", launches={"k": launches}, **times)
    assert is_mostly_on_the_host(record) == is_noted


def launch(name, symbol):
    made = mock.Mock()
    made.function.name, made.function.symbol = name, symbol
    return made


def test_a_solves_kernels_keep_their_names_and_others_are_left_out(library, trace):
    queue = streams.Queue(mock.Mock(), trace, mock.MagicMock())
    with queue.together():
        queue.add(launch("sum<float>", "_Z3sumIfEvPT_"))
        queue.add(launch("sum<int>", "_Z3sumIiEvPT_"))
    library.kernel("of_the_reference", 1, 50)
    library.kernel("gate", 100, 9000)
    library.kernel("_Z3sumIfEvPT_", 10_500, 12_000)
    library.kernel("_Z3sumIiEvPT_", 10_000, 11_000)
    timeline = queue.collect()
    assert timeline.kernel_times == {"sum<float>": 1500e-9, "sum<int>": 1000e-9}
    assert timeline.time == timeline.span == 2000e-9 and not timeline.fault(1)
    queue.add(launch("k", "k"))
    assert queue.collect().fault(1) == "CUPTI timed 0 of 1 launches"


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("matmul_kernel", "matmul_kernel"),
        ("_ZL6hiddenv", "hidden"),
        ("_ZN2at6native13reduce_kernelILi512ELi1EEEvT1_", "reduce_kernel"),
        ("_ZN2at12_GLOBAL__N_17softmaxEPf", "softmax"),
        ("_Z5scale6Params", "scale"),
    ],
)
def test_a_kernel_is_named_as_nsight_compute_names_it(symbol, name):
    assert cupti.plain_name(symbol.encode()) == name


def test_short_solves_are_averaged_to_less_than_a_step_of_the_clock(monkeypatch):
    monkeypatch.setattr("gpubench.measure.runner.AVERAGING_SECONDS", 60)
    steps = iter([250, 251, 251, 251, 999])

    def timed():
        seconds = next(steps)
        return Timing(seconds, seconds, "", seconds, {"k": seconds}, {"k": 1})

    sample = averaged(timed, resolution=1)
    assert sample.time == sample.kernel_times["k"] == 250.75 and sample.launches == {"k": 1}
