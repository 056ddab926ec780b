"""Run, Stop, progress and Save around a job."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as w
import xarray as xr
from matplotlib.figure import Figure

from gpubench.api.files import save
from gpubench.engine.job import Job
from gpubench.model.errors import GpubenchError
from gpubench.model.status import Status
from gpubench.plot.canvas import png
from gpubench.widgets.style import block, classed

# Redrawing pauses the run, so it is spaced out to take a fifth of the time at most.
REDRAW_SECONDS = 0.5
REDRAW_SPACING = 4

Observer = Callable[[Job], None]


class Runner:
    """`start` begins a job with the observer that it is given; `draw` and `tabulate` show results.

    Callbacks return at once and only assign widget values, which is safe from the job's thread.
    """

    def __init__(
        self,
        start: Callable[[Observer], Job],
        draw: Callable[[xr.Dataset], Figure],
        tabulate: Callable[[xr.Dataset], str],
        invitation: str,
    ) -> None:
        self._start, self._draw, self._tabulate = start, draw, tabulate
        self.job: Job | None = None
        self._busy = threading.Lock()
        self._drawing = threading.Lock()
        self._next_redraw = 0.0
        narrow = {"width": "92px", "flex": "0 0 auto"}
        self.run_button = w.Button(
            description="Run", icon="play", button_style="primary", layout=narrow
        )
        self.stop_button = w.Button(description="Stop", icon="stop", disabled=True, layout=narrow)
        self.save_button = w.Button(description="Save", icon="save", disabled=True, layout=narrow)
        self.path = w.Text("results.nc", layout={"width": "220px"})
        self.bar = w.IntProgress(layout={"flex": "1 1 auto", "visibility": "hidden"})
        self.status, self.saved, self.table = w.HTML(), w.HTML(), w.HTML()
        self.placeholder = w.HTML(block(invitation, "empty"))
        self.image = classed(w.Image(format="png", layout={"display": "none"}), "gb-figure")
        self.controls = w.VBox([w.HBox([self.run_button, self.stop_button, self.bar]), self.status])
        self.figure = w.VBox([self.placeholder, self.image])
        self.saving = w.HBox(
            [self.path, self.save_button, self.saved], layout={"align_items": "center"}
        )
        self.run_button.on_click(self._run)
        self.stop_button.on_click(self._stop)
        self.save_button.on_click(self._save)
        self.path.observe(lambda _: self._offer_to_save(), "value")

    def _run(self, _: Any) -> None:
        if not self._busy.acquire(blocking=False):
            return
        self.run_button.disabled, self.bar.value, self.bar.bar_style = True, 0, ""
        self.status.value = block("Starting…", "note")
        # Held so that a job that ends at once cannot report before it is shown as started.
        with self._drawing:
            try:
                self.job = self._start(self._observe)
            except Exception as error:  # a callback's exception would go to a log nobody reads
                self.status.value = block(error, "error")
                self.run_button.disabled = False
                self._busy.release()
                return
            self.stop_button.disabled, self.bar.layout.visibility = False, "visible"
            self.table.value, self.image.layout.display, self._next_redraw = "", "none", 0.0
            self._offer_to_save()
            self._show_progress(self.job)

    def _stop(self, _: Any) -> None:
        if self.job:
            self.job.cancel()

    def _observe(self, job: Job) -> None:
        with self._drawing:
            self._show_progress(job)
        if job.running and time.monotonic() < self._next_redraw:
            return
        if not job.running:
            self.stop_button.disabled = True
        self.redraw()
        if not job.running:
            self._show_outcome(job)
            self._busy.release()
            self.run_button.disabled = False

    def redraw(self) -> None:
        if self.job is None:
            return
        with self._drawing:
            started, results = time.monotonic(), self.job.partial()
            try:
                self.table.value = self._tabulate(results)
                self.image.value = png(self._draw(results))
                self.image.layout.display, self.placeholder.value = None, ""
            except Exception as error:  # a figure that cannot be drawn must not end the run
                self.image.layout.display, self.placeholder.value = "none", block(error, "empty")
            spent = time.monotonic() - started
            self._next_redraw = time.monotonic() + max(REDRAW_SECONDS, REDRAW_SPACING * spent)

    def _show_progress(self, job: Job) -> None:
        done, total = job.progress
        self.bar.max = max(total, 1)
        self.bar.value = done
        left = job.seconds_left
        estimate = "" if left is None else f", about {_duration(left)} left"
        lines = [f"{done} of {total} points{estimate}", *job.notices[:5]]
        self.status.value = "".join(block(line, "note") for line in lines)

    def _show_outcome(self, job: Job) -> None:
        done, total = job.progress
        statuses = job.partial()["status"].values.ravel().tolist()
        counts = [
            f"{statuses.count(s)} {s}" for s in Status if s in statuses and s != Status.PENDING
        ]
        word = "Stopped" if job.cancelled or job.error else "Finished"
        summary = f"{word}: {done} of {total} points" + (
            f" ({', '.join(counts)})" if counts else ""
        )
        self.status.value = block(summary, "note") + block(job.error, "error")
        self.bar.bar_style = "success" if word == "Finished" else "warning"

    def _offer_to_save(self) -> None:
        self.save_button.description, self.save_button.disabled = "Save", self.job is None
        self.saved.value = ""

    def _save(self, _: Any) -> None:
        if self.job is None:
            return
        name = self.path.value.strip()
        try:
            if Path(name).expanduser().is_file() and self.save_button.description == "Save":
                self.save_button.description = "Replace"
                self.saved.value = block(f"{name} exists. Replace it, or change the name.", "note")
                return
            save(self.job.partial(), name)
        except (GpubenchError, OSError, RuntimeError) as error:
            self.saved.value = block(error, "error")
        else:
            self._offer_to_save()
            self.saved.value = block(f"Saved. Open it with gb.load({name!r}).", "note")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
