"""CUPTI's activity records: when each kernel, copy and fill of this process ran on the card.

This calls the library itself. Each release of cupti-python pins one of CUPTI or of cuda-bindings,
as each of PyTorch does, so that the two cannot always be installed together.
"""

import ctypes
import functools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

from gpubench.backends.cuda import nvrtc

TIMER = "CUPTI"
# The step of the card's clock, in seconds.
RESOLUTION = 32e-9
LIBRARY_12 = "cuda_cupti/lib/libcupti.so.12"
BUFFER_BYTES = 1 << 16
FORCED = 1

# Values of CUpti_ActivityKind, and the start of each one's record. CUDA 12.4 to 13.5 agree on it.
COPY, FILL, KERNEL = 1, 2, 10
COMMON = struct.Struct("II8xQQ")  # the kind, a fill's value or a copy's direction, start and end
KERNEL_PART = struct.Struct("92xI8xQ")  # the correlation id and the name
DIRECTIONS = {1: "HtoD", 2: "DtoH", 3: "HtoA", 4: "AtoH", 5: "AtoA", 6: "AtoD", 7: "DtoA"}
DIRECTIONS |= {8: "DtoD", 9: "HtoH", 10: "PtoP"}

BufferRequest = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
BufferReturn = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


class Activity(NamedTuple):
    """One piece of work. `start` and `end` are in nanoseconds, and 0 if it has not finished.

    call: for a kernel, a number that grows with each call to the driver.
    word: for a fill, what it wrote.
    """

    start: int
    end: int
    name: str
    call: int = 0
    word: int | None = None


class Trace:
    """Records some kinds of work, from every stream and thread, unless it is paused."""

    def __init__(self, library: ctypes.CDLL, kinds: tuple[int, ...]) -> None:
        self._library, self._kinds = library, kinds
        self._spare: list[Any] = []
        self._lent: dict[int, Any] = {}
        self._returned: list[tuple[Any, int]] = []
        self._callbacks = BufferRequest(self._lend), BufferReturn(self._take_back)
        self.is_on = False

    def start(self) -> bool:
        """False if CUPTI refuses, as it does while a profiler is subscribed.

        Subscribing keeps a profiler that starts later from taking the records.
        """
        library = self._library
        if library.cuptiSubscribe(byref(c_void_p()), None, None):
            return False
        return not library.cuptiActivityRegisterCallbacks(*self._callbacks) and self.switch(True)

    def switch(self, on: bool) -> bool:
        """Returns whether CUPTI agreed."""
        if on == self.is_on:
            return True
        library, self.is_on = self._library, on
        change = library.cuptiActivityEnable if on else library.cuptiActivityDisable
        return not sum(change(kind) for kind in self._kinds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Tracing leaves microseconds between kernels, which would count towards their energy."""
        was_on = self.is_on
        self.switch(False)
        try:
            yield
        finally:
            self.switch(was_on)

    def take(self) -> list[Activity]:
        """All that was recorded since the last call, in no order. Wait for the card first."""
        self._library.cuptiActivityFlushAll(0)
        if self._lent:  # they hold unfinished work. Forcing always would slow the next launch
            self._library.cuptiActivityFlushAll(FORCED)
        found: list[Activity] = []
        while self._returned:
            buffer, filled = self._returned.pop()
            found += self._read(buffer, filled)
            self._spare.append(buffer)
        return found

    def dropped(self) -> int:
        """How many records CUPTI had no room for since the last call."""
        count = c_size_t()
        self._library.cuptiActivityGetNumDroppedRecords(None, 0, byref(count))
        return count.value

    def _lend(self, address: Any, size: Any, most_records: Any) -> None:
        try:
            buffer = self._spare.pop()
        except IndexError:  # any thread may ask
            buffer = (ctypes.c_uint64 * (BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), BUFFER_BYTES, 0

    def _take_back(self, context: Any, stream: int, address: int, size: int, filled: int) -> None:
        self._returned.append((self._lent[address], filled))
        del self._lent[address]

    def _read(self, buffer: Any, filled: int) -> Iterator[Activity]:
        record, first = c_void_p(), ctypes.addressof(buffer)
        step, arguments = (
            self._library.cuptiActivityGetNextRecord,
            (c_size_t(filled), byref(record)),
        )
        while not step(buffer, *arguments):
            offset = (record.value or 0) - first
            kind, detail, start, end = COMMON.unpack_from(buffer, offset)
            if kind == KERNEL:
                call, name = KERNEL_PART.unpack_from(buffer, offset)
                yield Activity(
                    start, end, plain_name(ctypes.string_at(name) if name else b""), call
                )
            elif kind == FILL:
                yield Activity(start, end, "memset", word=detail)
            elif kind == COPY:
                yield Activity(start, end, f"memcpy {DIRECTIONS.get(detail & 0xFF, '')}".strip())


@functools.cache
def start_trace(*kinds: int) -> Trace | None:
    """This process's one trace; None if CUPTI is not installed, or refuses."""
    from cuda import bindings, pathfinder

    try:
        # pip leaves the other extra's wheels in place, and the newer library would be found.
        older = nvrtc.in_wheels([LIBRARY_12]) if bindings.__version__.startswith("12.") else []
        path = older[0] if older else pathfinder.load_nvidia_dynamic_lib("cupti").abs_path
        library = ctypes.CDLL(path)
    except (OSError, RuntimeError, ValueError):
        return None
    _started.append(trace := Trace(library, kinds))
    return trace if trace.start() else None


_started: list[Trace] = []  # CUPTI keeps the callbacks even of one that failed to start


@functools.cache
def plain_name(symbol: bytes) -> str:
    """A kernel's name without namespaces, template arguments and types, as Nsight Compute's is."""
    name = symbol.decode(errors="replace")
    rest, is_nested = name.removeprefix("_Z").removeprefix("N"), name.startswith("_ZN")
    while symbol.startswith(b"_Z") and (length := re.match(r"L?(\d+)", rest)):
        end = length.end() + int(length[1])
        name, rest = rest[length.end() : end], rest[end:] * is_nested
    return name or "kernel"
