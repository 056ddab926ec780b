"""Pick, run and plot."""

from collections.abc import Iterable
from typing import Any

import ipywidgets as w
import xarray as xr
from matplotlib.figure import Figure

from gpubench.api.catalogue import known_metrics
from gpubench.api.running import start
from gpubench.engine.job import Job
from gpubench.model.errors import GpubenchError
from gpubench.model.metric import STANDARD_METRICS
from gpubench.plot.scaling import scaling
from gpubench.widgets.fields import Choices, DevicePicker, ParameterFields
from gpubench.widgets.offers import Offer, call_text, offers
from gpubench.widgets.rows import rows_html
from gpubench.widgets.runner import Observer, Runner
from gpubench.widgets.style import block, classed, frame, heading

FIRST_APP = "floyd_warshall"
FIRST_SIZES = ("tiny", "small", "medium")
ANY_DWARF = "Select a whole dwarf…"
WIDE = {"width": "auto"}


class Explorer(w.VBox):
    """The widget: pick applications, devices, sizes and metrics, and watch the curve grow.

    `apps` adds the user's own workloads, as a list or a dict by label. Give `(workload, params)`
    to fill in a workload's parameters.
    """

    def __init__(self, apps: Any = None) -> None:
        self._offers = offers(apps)
        self._metric_list = known_metrics(offer.app for offer in self._offers.values())
        self._shown_metrics = ["time"]
        self._repeating_call = ""
        self._ready = False
        self._make_controls(next(iter(self._offers)) if apps else FIRST_APP)
        invitation = "Choose on the left and press Run. Every point is verified before it is timed."
        runner = self._runner = Runner(self._start, self._draw, self._tabulate, invitation)
        form = [
            *(heading("Applications"), self._apps, self._dwarf, self._about),
            *(heading("Devices"), self._devices),
            *(heading("Sizes"), self._sizes),
            *(heading("Variants"), self._variants),
            *(heading("Parameters"), self._parameters),
            *(heading("Metrics"), self._metrics),
        ]
        view = [
            runner.controls,
            runner.figure,
            self._plotted,
            runner.table,
            runner.saving,
            self._code,
        ]
        super().__init__(frame("gpubench", "pick, run and plot", form, view))
        classed(self, "gb")
        self._apps.observe(lambda _: self._show_applications(), "value")
        self._dwarf.observe(lambda _: self._select_dwarf(), "value")
        self._plotted.observe(lambda _: runner.redraw() if self._ready else None, "value")
        self._show_applications()
        self._devices.checker.start()

    @property
    def results(self) -> xr.Dataset | None:
        """The latest run's Dataset, as far as it has got; None before the first."""
        return self._runner.job.partial() if self._runner.job else None

    @property
    def apps(self) -> dict[str, Any]:
        """The workloads on offer, by name."""
        return {name: offer.workload for name, offer in self._offers.items()}

    def _make_controls(self, first: str) -> None:
        self._apps = w.SelectMultiple(
            options=list(self._offers), value=[first], rows=7, layout=WIDE
        )
        dwarfs = sorted({offer.app.dwarf for offer in self._offers.values()} - {""})
        self._dwarf = w.Dropdown(options=[ANY_DWARF, *dwarfs], layout=WIDE)
        self._about, self._code = w.HTML(), w.HTML()
        self._devices = DevicePicker(self._refresh)
        self._sizes, self._variants = Choices(self._refresh), Choices(self._refresh)
        self._parameters = ParameterFields(self._refresh)
        self._metrics = Choices(self._refresh)
        self._plotted = w.ToggleButtons(layout={"display": "none"}, style={"button_width": "auto"})

    def _picked(self) -> list[Offer]:
        return [self._offers[name] for name in self._apps.value]

    def _select_dwarf(self) -> None:
        if (dwarf := self._dwarf.value) != ANY_DWARF:
            self._apps.value = [n for n, offer in self._offers.items() if offer.app.dwarf == dwarf]
            self._dwarf.value = ANY_DWARF

    def _show_applications(self) -> None:
        """Offer only what all the picked applications have."""
        picked, self._ready = self._picked(), False
        about = picked[0].app.description if len(picked) == 1 else ", ".join(self._apps.value)
        self._about.value = block(about, "note")
        initial = {name: value for offer in picked for name, value in offer.initial.items()}
        self._sizes.offer(_shared(offer.app.presets for offer in picked), FIRST_SIZES)
        declared = (o.app.variants if o.app.name else () for o in picked)
        self._variants.offer(_shared(declared, "With none ticked, the device's best runs."))
        names = _shared([p.name for p in offer.parameters()] for offer in picked)
        self._parameters.offer(
            [p for o in picked[:1] for p in o.parameters() if p.name in names], initial
        )
        self._offer_metrics(picked)
        self._ready = True
        self._refresh()

    def _offer_metrics(self, picked: list[Offer]) -> None:
        self._metrics.offer(
            {n: m.long_name for n, m in self._metric_list.items()}, ["time", "flops"]
        )
        usable = {m.name for m in (*STANDARD_METRICS, *(m for o in picked for m in o.app.metrics))}
        reason = "Greyed metrics belong to other applications."
        self._metrics.disable(dict.fromkeys(self._metric_list.keys() - usable, reason))

    def _refresh(self) -> None:
        if not self._ready:
            return
        presets = [preset for offer in self._picked() for preset in offer.app.presets.values()]
        typed = [name for name in self._parameters.typed() if any(name in p for p in presets)]
        sizes = _shared(offer.app.presets for offer in self._picked())
        self._sizes.disable({size: f"{typed[0]} sets the size." for size in sizes if typed})
        try:
            upcoming = self._describe()[2]
        except GpubenchError as error:
            upcoming = f"# {error}"
        calls = {"This run, as code": self._repeating_call}
        if upcoming != self._repeating_call:
            calls["The next run, as code"] = upcoming
        self._code.value = "".join(
            block(t, "section") + block(c, "code") for t, c in calls.items() if c
        )

    def _describe(self) -> tuple[tuple[Any, dict[str, Any]], dict[str, Any], str]:
        """The arguments of `gb.run`, and the call as text."""
        picked, devices, metrics = self._picked(), self._devices.chosen, self._metrics.chosen
        for what, chosen in (("application", picked), ("device", devices), ("metric", metrics)):
            if not chosen:
                raise GpubenchError(f"Pick at least one {what}.")
        ticked = {"problem_size": self._sizes.chosen, "variant": self._variants.chosen}
        params = {name: chosen for name, chosen in ticked.items() if chosen}
        params |= self._parameters.values()
        keywords = {"device": devices if len(devices) > 1 else devices[0], "metrics": metrics}
        workloads, spelled = _workloads(picked)
        return (workloads, params), keywords, call_text("run", [spelled, repr(params)], keywords)

    def _start(self, observer: Observer) -> Job:
        arguments, keywords, text = self._describe()
        job = start(*arguments, **keywords, progress=observer)
        self._ready, self._shown_metrics, self._repeating_call = False, keywords["metrics"], text
        self._plotted.options, self._plotted.value = keywords["metrics"], keywords["metrics"][0]
        self._plotted.layout.display = None if len(keywords["metrics"]) > 1 else "none"
        self._ready = True
        self._refresh()
        return job

    def _draw(self, results: xr.Dataset) -> Figure:
        return scaling(results, y=self._plotted.value)

    def _tabulate(self, results: xr.Dataset) -> str:
        return rows_html(results, self._shown_metrics)


def _workloads(picked: list[Offer]) -> tuple[Any, str]:
    """`what` for `gb.run`, and as text. Versions of one kernel need their labels."""
    if len(picked) == 1:
        return picked[0].workload, picked[0].code()
    if len({offer.workload.name for offer in picked}) == len(picked):
        return [o.workload for o in picked], f"[{', '.join(o.code() for o in picked)}]"
    pairs = ", ".join(f"{offer.name!r}: {offer.code()}" for offer in picked)
    return {offer.name: offer.workload for offer in picked}, f"{{{pairs}}}"


def _shared(collections: Iterable[Iterable[str]], hint: str = "") -> dict[str, str]:
    """The names that are in every collection, each with the hint."""
    first, *rest = [list(each) for each in collections] or [[]]
    return {name: hint for name in first if all(name in other for other in rest)}
