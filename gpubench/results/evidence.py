"""One point of some results, read as the evidence for findings, and what a finding is."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import xarray as xr

from gpubench.core.errors import GpubenchError
from gpubench.results.layout import to_trials
from gpubench.results.lines import point_lines
from gpubench.results.roofline import INTEGER, kind_of_app
from gpubench.results.schema import INPUTS_SUMMARY, REASON_SUFFIX, TRIAL

MEASURED, SIMULATED, ESTIMATED = "measured", "simulated", "estimated"
# An array in `inputs_summary`, such as float32[64x64].
ARRAY = re.compile(r"\b([a-z]+\d*\w*)\[([\dx]*)\]")
REAL_PARTS = {"complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True)
class Finding:
    """One cause of slowness.

    kernel, line: where it is; empty and None for a whole solve.
    gain: at most how many times faster mending it would make a solve; NaN if that is not known.
    basis: whether the evidence is "measured", "simulated" or "estimated".
    file, code: the line's file, if that is not the workload's own source, and its text.
    """

    kind: str
    kernel: str
    line: int | None
    evidence: str
    advice: str
    gain: float = math.nan
    basis: str = MEASURED
    file: str = ""
    code: str = ""


class Evidence:
    """What results hold of their only point. Whatever they lack is NaN, or empty."""

    def __init__(self, ds: xr.Dataset) -> None:
        self.trials = to_trials(ds)
        if (count := self.trials.sizes[TRIAL]) != 1:
            raise GpubenchError(
                f"Findings are for one point, and these results have {count:,}. Choose one, and "
                "run gb.explain(workload, params) on it."
            )
        # Squeezing a Dataset leaves an only kernel no dimension, and may drop its name.
        names = ds["kernel"].values.ravel() if "kernel" in ds.coords else ["the kernel"]
        self._kernels = [str(name) for name in names]

    def number(self, name: str) -> float:
        is_number = name in self.trials.data_vars and self.trials[name].dtype.kind in "fiub"
        return float(self.trials[name].item()) if is_number else math.nan

    def text(self, name: str) -> str:
        value = self.trials[name].item() if name in self.trials.variables else ""
        return value if isinstance(value, str) else ""

    def reason(self, metric: str) -> str:
        """Why a metric is missing."""
        return self.text(metric + REASON_SUFFIX).rstrip(".") or "only gb.explain asks for it"

    def by_kernel(self, name: str) -> dict[str, float]:
        if name not in self.trials or self.trials[name].size != len(self._kernels):
            return {}
        pairs = zip(self._kernels, self.trials[name].values.ravel(), strict=True)
        return {kernel: float(value) for kernel, value in pairs if not math.isnan(value)}

    @cached_property
    def lines(self) -> pd.DataFrame:
        return point_lines(self.trials, 0)

    @property
    def is_gpu(self) -> bool:
        return self.text("device_kind") == "gpu"

    @property
    def only_kernel(self) -> str:
        kernels = list(self.by_kernel("kernel_time"))
        return kernels[0] if len(kernels) == 1 else ""

    @property
    def launches(self) -> int:
        return int(sum(self.by_kernel("launches").values()))

    def share_of_time(self, kernel: str) -> float:
        times = self.by_kernel("kernel_time")
        return times.get(kernel, 0.0) / sum(times.values()) if times else 1.0

    @property
    def counts_bytes(self) -> bool:
        return not (
            math.isnan(self.number("bytes_read")) or math.isnan(self.number("bytes_written"))
        )

    @property
    def moved(self) -> float:
        """The bytes that a solve must move: as counted, or else as its buffers suggest."""
        counted = self.number("bytes_read") + self.number("bytes_written")
        return counted if self.counts_bytes else self.number("buffer_traffic")

    @property
    def working_set(self) -> float:
        """The bytes that it touches, which decide whether a cache holds them."""
        footprint = self.number("footprint")
        return footprint if footprint < self.moved else self.moved

    @property
    def arithmetic(self) -> str:
        """The kind of its operations: an application's own, or that of its inputs."""
        if known := self.text("ceiling_arithmetic"):
            return known
        # Only an application has presets, so a user's kernel called "gemm" is not taken for ours.
        if self.text("problem_size") and (own := kind_of_app(self.text("app"), self.text("dtype"))):
            return own
        arrays = ARRAY.findall(self.text(INPUTS_SUMMARY))
        floats = [(t, shape) for t, shape in arrays if "float" in t or t in REAL_PARTS]
        if not floats:
            return INTEGER if any("int" in dtype for dtype, _ in arrays) else ""
        dtype, _ = max(floats, key=lambda a: math.prod(map(int, filter(None, a[1].split("x")))))
        return REAL_PARTS.get(dtype, dtype)


def gain_from(share: float) -> float:
    """How many times faster a solve gets without this share of its time."""
    return 1 / max(1 - share, 0.01)
