"""What the Explorer and the Tuner share: the panel that runs a job, and their base class."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ipywidgets as w
import xarray as xr
from matplotlib.figure import Figure

from gpubench.api.files import save
from gpubench.core.errors import GpubenchError, Status
from gpubench.core.files import check_replaceable
from gpubench.core.units import rough_duration
from gpubench.engine.job import Job
from gpubench.plot.canvas import png
from gpubench.results.tables import missing_metrics
from gpubench.widgets.controls import Choices, DevicePicker
from gpubench.widgets.offers import Offer, offers
from gpubench.widgets.style import NARROW, block, classed, frame

# Redrawing pauses the run, so it is spaced out to take a fifth of the time at most.
REDRAW_SECONDS = 0.5
REDRAW_SPACING = 4
# Points that come from a journal are far too many to send to the browser one by one.
PROGRESS_SECONDS = 0.1
BURST_SECONDS = 0.02

Observer = Callable[[Job], None]


class JobPanel:
    """Run, Stop, Resume and Save, with a job's progress, figure and table.

    start: begins a job with the observer that it is given.
    draw, tabulate: give the figure and the table's HTML for the results so far.
    invitation: stands in the figure's place before the first run.
    resume: begins a job that continues from a stopped one's journal. Only a search has it.

    Callbacks return at once and only assign widget values, which is safe from the job's thread.
    """

    def __init__(
        self,
        start: Callable[[Observer], Job],
        draw: Callable[[xr.Dataset], Figure],
        tabulate: Callable[[xr.Dataset], str],
        invitation: str,
        resume: Callable[[Observer], Job] | None = None,
    ) -> None:
        self._draw, self._tabulate, self._is_sweep = draw, tabulate, resume is None
        self.job: Job | None = None
        self._resumed_from: xr.Dataset | None = None
        self._busy = threading.Lock()
        self._drawing = threading.Lock()
        self._final: tuple[Job, xr.Dataset] | None = None
        self._next_redraw = self._began = self._observed_at = self._shown_at = 0.0
        self._drawn = 0  # of the job's points
        self._is_stale = False
        self.run_button = w.Button(
            description="Run", icon="play", button_style="primary", layout=NARROW
        )
        self.stop_button = w.Button(description="Stop", icon="stop", disabled=True, layout=NARROW)
        self.resume_button = w.Button(
            description="Resume", icon="step-forward", disabled=True, layout=NARROW
        )
        self.save_button = w.Button(description="Save", icon="save", disabled=True, layout=NARROW)
        self.path = w.Text("results.nc", layout={"width": "220px"})
        self.bar = w.FloatProgress(max=1, layout={"flex": "1 1 auto", "visibility": "hidden"})
        self.status, self.saved, self.table = w.HTML(), w.HTML(), w.HTML()
        self.placeholder = w.HTML(block(invitation, "empty"))
        self.image = classed(w.Image(format="png", layout={"display": "none"}), "gb-figure")
        buttons = [self.run_button, self.stop_button, *[self.resume_button] * bool(resume)]
        self.controls = w.VBox([w.HBox([*buttons, self.bar]), self.status])
        self.figure = w.VBox([self.placeholder, self.image])
        self.saving = w.HBox(
            [self.path, self.save_button, self.saved], layout={"align_items": "center"}
        )
        self.run_button.on_click(lambda _: self._run(start, None))
        if resume:
            self.resume_button.on_click(lambda _: self._run(resume, self.results))
        self.stop_button.on_click(self._stop)
        self.save_button.on_click(self._save)
        self.path.observe(lambda _: self._reset_save(), "value")

    @property
    def results(self) -> xr.Dataset | None:
        """The results so far: the stopped job's, until a resumed one has read its journal back."""
        if self.job is None:
            return None
        latest, earlier = self._dataset_of(self.job), self._resumed_from
        is_behind = earlier is not None and latest["status"].size < earlier["status"].size
        return earlier if is_behind and not self.has_finished else latest

    def _dataset_of(self, job: Job) -> xr.Dataset:
        """That of a job that has ended is assembled once, since a large one takes seconds."""
        if job.running:
            return job.partial()
        if self._final is None or self._final[0] is not job:
            self._final = job, job.partial()
        return self._final[1].copy()

    @property
    def has_finished(self) -> bool:
        """Whether the latest job ran to its end."""
        job = self.job
        return job is not None and not (job.running or job.cancelled or job.error)

    def _run(self, start: Callable[[Observer], Job], earlier: xr.Dataset | None) -> None:
        if not self._busy.acquire(blocking=False):
            return
        could_resume = not self.resume_button.disabled
        self.run_button.disabled = self.resume_button.disabled = True
        self.status.value = block("Starting…", "note")
        # Held so that a job that ends at once cannot report before it is shown as started.
        with self._drawing:
            try:
                self.job = start(self._observe)
            except Exception as error:  # a callback's exception would go to a log nobody reads
                self.status.value = block(error, "error")
                self._busy.release()
                self.run_button.disabled, self.resume_button.disabled = False, not could_resume
                return
            self._resumed_from, self._next_redraw, self._began = earlier, 0.0, time.monotonic()
            self.stop_button.disabled = False
            self.bar.bar_style, self.bar.layout.visibility = "", "visible"
            if earlier is None:
                self.table.value, self.image.layout.display = "", "none"
                self.placeholder.value = block("Building and measuring the first points…", "empty")
            self._reset_save()
            self._show_progress(self.job)

    def _stop(self, _: Any) -> None:
        if self.job:
            self.job.cancel()

    def _observe(self, job: Job) -> None:
        now, before = time.monotonic(), self._observed_at
        self._observed_at = now
        is_burst = now - before < BURST_SECONDS and now - self._shown_at < PROGRESS_SECONDS
        if not (job.running and is_burst):
            self._shown_at = now
            with self._drawing:
                self._show_progress(job)
        done, total = job.progress
        is_whole = self._drawn < done == total  # the first round has just ended
        if job.running and not (self._is_stale or is_whole) and now < self._next_redraw:
            return
        self._drawn = done
        if not job.running:
            self.stop_button.disabled = True
        self._redraw()
        if not job.running:
            self._show_outcome(job)
            self._busy.release()
            self.resume_button.disabled, self.run_button.disabled = self.has_finished, False
            if self._is_stale:  # asked for while the last figure was being drawn
                self._redraw()

    def ask_for_redraw(self) -> None:
        """During a run it waits for the end of a point, since drawing would slow a timed CPU."""
        self._is_stale = True
        if self.job is not None and not self._busy.locked():
            self._redraw()

    def _redraw(self) -> None:
        with self._drawing:
            started, results, self._is_stale = time.monotonic(), self.results, False
            assert results is not None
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
        left, spent = job.seconds_left, time.monotonic() - self._began
        self.bar.value = 0 if left is None else spent / (spent + left)
        estimate = f", about {rough_duration(left)} left" if left else ""
        if done == total and not self._is_sweep:
            estimate = ", now measuring the finalists again"
        lines = [f"{done:,} of {total:,} points{estimate}", job.activity, *job.notices[:5]]
        self.status.value = "".join(block(line, "note") for line in lines)

    def _show_outcome(self, job: Job) -> None:
        results, (done, total) = self.results, job.progress
        assert results is not None
        statuses = Counter(results["status"].values.ravel().tolist())
        if not self._is_sweep:  # a search spends nothing on the points that it rules out
            done = int(results["search_step"].count())
        counts = ", ".join(
            f"{statuses[s]:,} {s}" for s in Status if statuses[s] and s != Status.PENDING
        )
        word = "Finished" if self.has_finished else "Stopped"
        summary = f"{word}: {done:,} of {total:,} points" + (f" ({counts})" if counts else "")
        missing = "".join(missing_metrics(results)).splitlines()
        lines = [summary, *job.notices[:5], *missing[:5]]
        self.status.value = "".join(block(line, "note") for line in lines)
        self.status.value += block(job.error, "error")
        self.bar.bar_style = "success" if self.has_finished else "warning"
        if self.has_finished:
            self.bar.value = 1

    def _reset_save(self) -> None:
        self.save_button.description, self.save_button.disabled = "Save", self.job is None
        self.saved.value = ""

    def _save(self, _: Any) -> None:
        if (results := self.results) is None:
            return
        name = self.path.value.strip()
        try:
            check_replaceable(name, "netcdf")
            if Path(name).expanduser().is_file() and self.save_button.description == "Save":
                self.save_button.description = "Replace"
                self.saved.value = block(f"{name} exists. Replace it, or change the name.", "note")
                return
            save(results, name)
        except (GpubenchError, OSError, RuntimeError, ValueError) as error:
            self.saved.value = block(error, "error")
        else:
            self._reset_save()
            self.saved.value = block(f"Saved. Open it with gb.load({name!r}).", "note")


@dataclass(frozen=True)
class Call:
    """The arguments of `gb.run` or `gb.tune`, and the call as text."""

    what: Any
    params: dict[str, Any]
    keywords: dict[str, Any]
    text: str


class JobWidget(w.VBox):
    """A form that describes a call, beside a `JobPanel` that makes it.

    A subclass adds its own controls, sets `_panel`, and calls `_lay_out`.
    """

    _panel: JobPanel

    def __init__(self, apps: Any, executor: Any, first: str) -> None:
        self._offers, self._executor = offers(apps), executor
        self._first = next(iter(self._offers)) if apps else first
        self._latest: Call | None = None
        self._is_ready = False  # while the form is being rebuilt, its edits are ignored
        are_bundled = all(offer.bundled for offer in self._offers.values())
        self._devices = DevicePicker(self._changed, executor, native=are_bundled)
        self._sizes, self._variants = Choices(self._changed), Choices(self._variants_changed)
        self._about, self._code = w.HTML(), w.HTML()
        super().__init__()

    @property
    def results(self) -> xr.Dataset | None:
        """The latest run's Dataset, as far as it has got; None before the first."""
        return self._panel.results

    @property
    def apps(self) -> dict[str, Any]:
        """The workloads on offer, by name."""
        return {name: offer.workload for name, offer in self._offers.items()}

    def _call(self) -> Call:
        """The call that the form describes. An unusable form raises GpubenchError."""
        raise NotImplementedError

    def _update_form(self) -> None:
        """Bring the controls that depend on others up to date."""
        raise NotImplementedError

    def _lay_out(self, subtitle: str, form: list[w.Widget], figure: list[w.Widget]) -> None:
        view = [self._panel.controls, *figure, self._panel.table, self._panel.saving, self._code]
        self.children = frame("gpubench", subtitle, form, view)
        classed(self, "gb")

    def _changed(self) -> None:
        if not self._is_ready:
            return
        self._update_form()
        latest = self._latest.text if self._latest else ""
        try:
            upcoming = self._call().text
        except GpubenchError as error:
            upcoming = f"# {error}"
        calls = {"This run": latest, "The next run": "" if upcoming == latest else upcoming}
        self._code.value = "".join(
            block(f"{title}, as code", "section") + block(text, "code")
            for title, text in calls.items()
            if text
        )

    def _variants_changed(self) -> None:
        self._changed()

    def _tick_initial(self, picked: Sequence[Offer]) -> None:
        """Tick the sizes and variants that the user gave with these workloads."""
        for name, choices in (("problem_size", self._sizes), ("variant", self._variants)):
            if ticks := [tick for offer in picked for tick in offer.ticked(name)]:
                choices.chosen = ticks

    def _ticked(self) -> dict[str, list[str]]:
        ticked = {"problem_size": self._sizes.chosen, "variant": self._variants.chosen}
        return {name: chosen for name, chosen in ticked.items() if chosen}

    def _disable_sizes(self, picked: Sequence[Offer], typed: Sequence[str]) -> None:
        """The presets do not apply once a parameter that they set is typed."""
        presets = [preset for offer in picked for preset in offer.app.presets.values()]
        sizing = [name for name in typed if any(name in preset for preset in presets)]
        self._sizes.disable({n: f"{sizing[0]} sets the size." for n in self._sizes.names if sizing})

    def _device_argument(self) -> str | list[str]:
        if not self._devices.chosen:
            raise GpubenchError(self._devices.why_none)
        return one_or_all(self._devices.chosen)


def one_or_all(names: list[str]) -> str | list[str]:
    """A lone name is fixed, where a list of one would be a dimension."""
    return names if len(names) > 1 else names[0]
