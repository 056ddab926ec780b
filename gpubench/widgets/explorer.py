"""`gb.Explorer`: a form for `gb.run`, with the scaling plot of its results."""

from collections.abc import Iterable
from typing import Any

import ipywidgets as w
import xarray as xr
from matplotlib.figure import Figure

from gpubench.api.running import start
from gpubench.core.errors import GpubenchError
from gpubench.core.protocol import Protocol
from gpubench.engine.job import Job
from gpubench.engine.metrics import metric_sets
from gpubench.plot.curves import scaling
from gpubench.widgets.controls import Choices, MetricPicker, ParameterFields
from gpubench.widgets.job_panel import Call, JobPanel, JobWidget, Observer
from gpubench.widgets.offers import Code, Offer, call_text, executor_code
from gpubench.widgets.style import Section, block, heading
from gpubench.widgets.tables import rows_html

FIRST_APP = "floyd_warshall"
FIRST_SIZES = ("tiny", "small", "medium")
ANY_DWARF = "Select a whole dwarf…"
EVERY_DWARF = "all of them"
WIDE = {"width": "auto"}
INVITATION = "Choose on the left and press Run. Every point is verified before it is timed."

PROTOCOL_OPTIONS: dict[str, tuple[str, tuple[str, Any]]] = {
    "3 repeats": ("Sweep three times, each in a fresh process.", ("repeats", 3)),
    "cold caches": ("Evict the device's caches before each sample.", ("cache", "cold")),
}


class Explorer(JobWidget):
    """A widget to pick applications, devices, sizes and metrics, run them and plot the results.

    apps: your own workloads, offered beside the bundled ones: one, a list or a dict by label.
        `(workload, params)` fills in its parameters, and a bundled one's name starts on that.
    executor: a Dask client, whose workers' devices are then offered.

    Example:
        >>> explorer = gb.Explorer(("stream", {"n": [1000, 4000]}))
        >>> explorer  # at the end of a cell, this shows it
        Explorer(...)
        >>> explorer.results is None  # until Run is pressed; then a Dataset
        True
    """

    def __init__(self, apps: Any = None, *, executor: Any = None) -> None:
        super().__init__(apps, executor, FIRST_APP)
        self._shown_metrics = ["time"]
        names = list(self._offers)
        self._apps = w.SelectMultiple(options=names, value=[self._first], rows=10, layout=WIDE)
        dwarfs = sorted({offer.app.dwarf for offer in self._offers.values()} - {""})
        self._dwarf = w.Dropdown(options=[ANY_DWARF, *dwarfs, EVERY_DWARF], layout=WIDE)
        self._parameters = ParameterFields(self._changed)
        self._metrics = MetricPicker(self._changed, [o.app for o in self._offers.values()])
        self._protocol = Choices(self._changed)
        self._protocol.offer({option: hint for option, (hint, _) in PROTOCOL_OPTIONS.items()})
        self._sections = (
            Section("Sizes", self._sizes),
            Section("Variants", self._variants),
            Section("Parameters", self._parameters),
        )
        self._plotted = w.Dropdown(description="Plot", layout={"display": "none", "width": "420px"})
        self._panel = JobPanel(self._start, self._draw, self._tabulate, INVITATION)
        form = [
            *(heading("Applications"), self._apps, self._dwarf, self._about),
            *(heading("Devices"), self._devices),
            *self._sections,
            *(heading("Metrics"), self._metrics),
            *(heading("Measuring"), self._protocol),
        ]
        self._lay_out("pick, run and plot", form, [self._panel.figure, self._plotted])
        self._apps.observe(lambda _: self._show_applications(), "value")
        self._dwarf.observe(lambda _: self._select_dwarf(), "value")
        self._plotted.observe(lambda _: self._panel.ask_for_redraw(), "value")
        self._show_applications()

    def _picked(self) -> list[Offer]:
        return [self._offers[name] for name in self._apps.value]

    def _select_dwarf(self) -> None:
        if (dwarf := self._dwarf.value) != ANY_DWARF:
            dwarfs = {n: offer.app.dwarf for n, offer in self._offers.items() if offer.app.dwarf}
            self._apps.value = [n for n, its in dwarfs.items() if dwarf in (its, EVERY_DWARF)]
            self._dwarf.value = ANY_DWARF

    def _show_applications(self) -> None:
        """Offer only what all the picked applications have."""
        picked, self._is_ready = self._picked(), False
        about = picked[0].app.description if len(picked) == 1 else ", ".join(self._apps.value)
        self._about.value = block(about, "note")
        initial = {name: value for offer in picked for name, value in offer.initial.items()}
        sizes = _shared(offer.app.presets for offer in picked)
        self._sizes.offer(sizes, FIRST_SIZES)
        declared = (o.app.variants for o in picked)
        variants = _shared(declared, "With none ticked, the device's best runs.")
        self._variants.offer(variants)
        self._tick_initial(picked)
        names = _shared([p.name for p in offer.parameters()] for offer in picked)
        self._parameters.offer(
            [p for o in picked[:1] for p in o.parameters() if p.name in names], initial
        )
        for section, options in zip(self._sections, (sizes, variants, names), strict=True):
            section.show(bool(options))
        self._metrics.show_applications([offer.app for offer in picked])
        self._is_ready = True
        self._changed()

    def _update_form(self) -> None:
        self._disable_sizes(self._picked(), self._parameters.typed())
        self._metrics.show_devices(self._devices.chosen_devices)

    def _call(self) -> Call:
        picked, metrics = self._picked(), self._metrics.chosen
        keywords = {"device": self._device_argument(), "metrics": metrics}
        for name, chosen in (("application", picked), ("metric", metrics)):
            if not chosen:
                raise GpubenchError(f"Pick at least one {name}.")
        params = self._ticked() | self._parameters.values()
        what, spelled = _workloads(picked)
        fields = dict(PROTOCOL_OPTIONS[option][1] for option in self._protocol.chosen)
        given = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        shown = keywords | ({"protocol": Code(f"gb.Protocol({given})")} if fields else {})
        text = call_text("run", spelled, params, shown | executor_code(self._executor))
        return Call(what, params, keywords | {"protocol": Protocol(**fields)}, text)

    def _start(self, observer: Observer) -> Job:
        call = self._call()
        job = start(
            call.what, call.params, **call.keywords, executor=self._executor, progress=observer
        )
        sets = metric_sets(self._devices.chosen_devices)
        shown = [member for name in call.keywords["metrics"] for member in sets.get(name, [name])]
        self._shown_metrics, self._latest = list(dict.fromkeys(shown)), call
        self._plotted.options, self._plotted.value = self._shown_metrics, shown[0]
        self._plotted.layout.display = None if len(self._shown_metrics) > 1 else "none"
        self._changed()
        return job

    def _draw(self, results: xr.Dataset) -> Figure:
        return scaling(results, y=self._plotted.value)

    def _tabulate(self, results: xr.Dataset) -> str:
        return rows_html(results, self._shown_metrics)


def _workloads(picked: list[Offer]) -> tuple[Any, str]:
    """`what` for `gb.run`, and as text. Versions of one kernel need their labels."""
    if len(picked) == 1:
        return picked[0].workload, picked[0].code("explorer")
    if len({offer.workload.name for offer in picked}) == len(picked):
        return [o.workload for o in picked], f"[{', '.join(o.code('explorer') for o in picked)}]"
    pairs = ", ".join(f"{offer.name!r}: {offer.code('explorer')}" for offer in picked)
    return {offer.name: offer.workload for offer in picked}, f"{{{pairs}}}"


def _shared(collections: Iterable[Iterable[str]], hint: str = "") -> dict[str, str]:
    """The names that are in every collection, each with the hint."""
    first, *rest = [list(each) for each in collections] or [[]]
    return {name: hint for name in first if all(name in other for other in rest)}
