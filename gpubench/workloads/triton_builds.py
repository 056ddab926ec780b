"""Triton's compiler: timing it, running it in another process, and saying what it refused."""

import contextlib
import copy
import functools
import os
import re
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from gpubench.backends.base import Resources
from gpubench.core import triton_objects
from gpubench.core.errors import PointError, Status
from gpubench.workloads import pickling

# Beside a kernel in Triton's cache, so that any process knows how long it took to compile.
SECONDS_FILE = "gpubench_build_time"
# Triton gives a thread's local memory in words.
SPILL_BYTES = 4
KEPT_KERNELS = 16
# How LLVM's passes report an error, on stderr.
DIAGNOSTIC = re.compile(r"^.*:(\d+):\d+: error: (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class TritonBuild:
    """One specialisation of a kernel. Calling it compiles that into Triton's cache, with no GPU."""

    kernel: bytes
    arguments: bytes

    @classmethod
    def of(cls, source: Any, **keywords: Any) -> "TritonBuild":
        """From the arguments of `triton.compile`."""
        kernel, source = source.fn, copy.copy(source)
        source.fn = None
        return cls(_pickled(kernel), pickling.dumps((source, keywords)))

    def __call__(self) -> None:
        """The worker that launches the kernel meets any error again, and reports it."""
        import triton

        with contextlib.suppress(Exception):
            source, keywords = cloudpickle.loads(self.arguments)
            source.fn = _unpickled(self.kernel)
            timed(triton.compile, source, **keywords)


_pickled = functools.lru_cache(KEPT_KERNELS)(pickling.for_workers)
_unpickled = functools.lru_cache(KEPT_KERNELS)(cloudpickle.loads)


def load_compiler() -> None:
    """What a process must do once, before its first build: it takes a digest of Triton itself."""
    from triton.runtime import cache

    cache.triton_key()


def timed(compile_kernel: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call `triton.compile`, and keep how long the first call for that kernel took."""
    from triton.runtime import cache

    load_compiler()
    started = time.perf_counter()
    kernel = compile_kernel(*arguments, **keywords)
    seconds, folder = time.perf_counter() - started, cache.get_cache_manager(kernel.hash)
    if not folder.get_file(SECONDS_FILE):
        with contextlib.suppress(OSError):
            folder.put(repr(seconds), SECONDS_FILE)
    return kernel


def build_time(kernel: Any) -> float:
    """Of a compiled kernel; NaN if that was not seen."""
    from triton.runtime import cache

    path = cache.get_cache_manager(kernel.hash).get_file(SECONDS_FILE)
    return float(Path(path).read_text()) if path else float("nan")


def resources(kernel: Any) -> Resources:
    return Resources(kernel.n_regs, kernel.metadata.shared, SPILL_BYTES * kernel.n_spills)


@contextlib.contextmanager
def noting_diagnostics() -> Iterator[None]:
    """Add to an exception the errors that the compiler printed. It says little else itself."""
    with tempfile.TemporaryFile() as printed:
        stderr = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        except Exception as error:
            printed.seek(0)
            for line, text in DIAGNOSTIC.findall(printed.read().decode(errors="replace"))[:1]:
                error.add_note(f"line {line}: {text}")
            raise
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def lack_of_resources(error: BaseException) -> PointError | None:
    from triton.runtime.errors import OutOfResources

    if not isinstance(error, OutOfResources):
        return None
    return PointError(
        Status.INVALID,
        f"Out of resources ({error.name}): the kernel needs {error.required:,}, and the limit is "
        f"{error.limit:,}. Use smaller blocks, or fewer stages or warps.",
    )


def failure(error: Exception, kernel: Any, while_compiling: bool) -> PointError | None:
    """The status of a point at which launching a jitted `kernel` raised, if Triton refused it."""
    from triton.runtime.errors import InterpreterError

    name = kernel.__name__
    if isinstance(error, AssertionError) and not while_compiling:  # as for num_warps=3
        return PointError(Status.INVALID, f"Triton refuses to launch {name}: {error}.")
    causes: list[BaseException] = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    if while_compiling:
        places = [place for cause in causes for place in _compiled_places(cause, kernel)]
    elif isinstance(error, InterpreterError):
        frames = [f for cause in causes for f in traceback.extract_tb(cause.__traceback__)]
        places = [place for frame in frames for place in _interpreted_places(frame, kernel)]
        if not places or frames[-1].name == "create_assert":  # a card meets these as it runs
            return None
    else:
        return None
    cause = causes[-1]
    text = getattr(cause, "error_message", None) or f"{type(cause).__name__}: {cause}"
    lines = [f"{name} does not compile.", *places, *getattr(error, "__notes__", ()), text.strip()]
    return PointError(Status.BUILD_FAILED, "\n".join(lines))


def _compiled_places(error: BaseException, kernel: Any) -> Iterator[str]:
    """A `CompilationError` counts its lines from the `def`."""
    number = getattr(getattr(error, "node", None), "lineno", 0)
    for function in triton_objects.with_helpers(kernel) if number else ():
        if function.src == getattr(error, "src", None):
            lines, first = triton_objects.source_of(function)
            yield _place(function, first + len(lines) - len(function.src.splitlines()) + number - 1)


def _interpreted_places(frame: traceback.FrameSummary, kernel: Any) -> Iterator[str]:
    for function in triton_objects.with_helpers(kernel):
        if (frame.filename, frame.name) == (function.fn.__code__.co_filename, function.__name__):
            yield _place(function, frame.lineno or 0)


def _place(function: Any, number: int) -> str:
    lines, first = triton_objects.source_of(function)
    text = "".join(lines[number - first : number - first + 1]).strip()
    return f"{function.__name__}, line {number}: {text}"
