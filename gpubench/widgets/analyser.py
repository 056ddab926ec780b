"""`gb.Analyser`: open results, choose a figure, and export it."""

import os
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ipywidgets as w
import xarray as xr
from matplotlib.figure import Figure

from gpubench.api.files import recordings
from gpubench.core.errors import GpubenchError, GpubenchWarning
from gpubench.core.parameters import label
from gpubench.formats.catalogue import FORMATS
from gpubench.plot.accessor import Plots
from gpubench.plot.aiwc import PREFIX
from gpubench.plot.canvas import png
from gpubench.plot.misses import RATIOS
from gpubench.results import schema
from gpubench.results.history import is_history
from gpubench.results.layout import in_natural_order
from gpubench.results.points import kernel_metrics, points
from gpubench.results.roofline import KINDS
from gpubench.results.schema import numeric_names
from gpubench.widgets.controls import literal, replace_children, row_style
from gpubench.widgets.figure_call import (
    SUFFIXES,
    FigureCall,
    Source,
    export,
    opened,
    targets,
    variable_holding,
)
from gpubench.widgets.style import NARROW, Section, block, classed, frame, heading
from gpubench.widgets.tables import numbers_html

INVITATION = "Open a file on the left, or pick results that were recorded on an H100 or a CPU."
ANY_RECORDING = "Pick one…"
AUTOMATIC = "automatic"
MOST_VALUES = 200
# For each plot's argument: the control's label, and the menu that it offers.
METRIC = {"metric": ("metric", "metrics")}
FACETS = {"col": ("columns", "labels"), "row": ("rows", "labels")}
COLUMNS = {"col": ("panels", "labels")}
CACHES = {"caches": ("cache sizes", "typed")}
KERNELS = {"kernels": ("drawn for", "kernels")}
OPTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "scaling": {"y": ("metric", "any metrics"), "x": ("x axis", "axes"), **FACETS}
    | {"fit": ("exponent", "fit"), **CACHES},
    "speedup": {"baseline": ("baseline", "baselines"), **METRIC, "x": ("x axis", "labels")}
    | FACETS,
    "threads": {"metric": ("metric", "times"), "weak": ("scaling", "weak")},
    "breakdown": {"transfers": ("transfers", "transfers"), **COLUMNS},
    "energy": COLUMNS,
    "roofline": {"ceilings": ("ceilings", "typed"), "arithmetic": ("operations", "kinds")} | CACHES,
    "history": {"y": ("metric", "metrics")},
    "distribution": {"metric": ("metric", "spreads"), **COLUMNS},
    "heatmap": {**METRIC, "x": ("x axis", "labels"), "y": ("y axis", "labels")},
    "convergence": METRIC,
    "importance": METRIC,
    "pareto": {"metrics": ("time against", "pairs")},
    "radar": {"metrics": ("spokes", "spokes"), "kernels": ("drawn for", "kernels")},
    "entropy": KERNELS,
    "similarity": KERNELS,
    "misses": {"level": ("level", "levels")},
}
PLOTS = [name for name in vars(Plots) if not name.startswith("_")]
HINTS = {"ceilings": "a file with stream and peak", "caches": "bytes: L1=32768, L2=1e6"}


class Analyser(w.VBox):
    """A widget to open results, choose a plot with its axes and filters, and export it.

    results: a Dataset, the path of any file that `gb.load` reads, or a name that `gb.recorded`
        takes. Without it, open one from the form.

    Example:
        >>> analyser = gb.Analyser("h100_floyd_warshall")  # a cell that ends with it shows it
        >>> analyser.figure.savefig("scaling.png")
        >>> print(analyser.code)
        import gpubench as gb
        <BLANKLINE>
        selected = gb.recorded('h100_floyd_warshall')
        figure = selected.gb.plot.scaling()
        figure
        <BLANKLINE>
    """

    def __init__(self, results: xr.Dataset | str | os.PathLike[str] | None = None) -> None:
        source = None if results is None else opened(results)
        # Callbacks only queue work for this thread, which only assigns widgets' values.
        self._tasks = ThreadPoolExecutor(1, "gpubench-analyser")
        self._source: Source | None = None
        self._call: FigureCall | None = None
        self._figure: Figure | None = None
        self._edits = 0
        self._confirmed: list[Any] = []
        self._form = PlotForm(self._ask_for_redraw)
        super().__init__(frame("gpubench", "analyse results", self._controls(), self._view()))
        classed(self, "gb")
        self._listen()
        if source:
            self._queue(lambda: self._show_results(source), self._opening)

    @property
    def results(self) -> xr.Dataset | None:
        """The open Dataset, before any filter."""
        self._wait()
        return self._source.ds if self._source else None

    @property
    def figure(self) -> Figure | None:
        """The figure for the form as it stands; None if it cannot be drawn."""
        self._wait()
        return self._figure

    @property
    def code(self) -> str:
        """The Python that draws that figure."""
        self._wait()
        return self._code_of(self._call) if self._call else ""

    def _controls(self) -> list[w.Widget]:
        self._path = w.Text(description="file", placeholder="results.nc", **row_style())
        self._format = w.Dropdown(
            options=[AUTOMATIC, *FORMATS], description="format", **row_style()
        )
        self._open = w.Button(description="Open", icon="folder-open", button_style="primary")
        self._open.layout = {**NARROW, "align_self": "flex-end"}
        names = [ANY_RECORDING, *recordings()]
        self._recorded = w.Dropdown(options=names, description="recorded", **row_style())
        self._opening = w.HTML()
        self._plot = w.Dropdown(options=PLOTS, description="plot", **row_style())
        self._clear = w.Button(description="Clear", layout={**NARROW, "align_self": "flex-end"})
        hint = w.HTML(block("Pick several with Ctrl or Shift. With none, all are kept.", "note"))
        self._figure_section = Section("Figure", self._plot, self._form.options)
        self._filter_section = Section("Filters", hint, self._form.filters, self._clear)
        self._figure_section.show(False)
        self._filter_section.show(False)
        opening = [self._recorded, self._path, self._format, self._open, self._opening]
        return [heading("Results"), *opening, self._figure_section, self._filter_section]

    def _view(self) -> list[w.Widget]:
        self._placeholder = w.HTML(block(INVITATION, "empty"))
        self._image = classed(w.Image(format="png", layout={"display": "none"}), "gb-figure")
        self._table, self._code, self._exported = w.HTML(), w.HTML(), w.HTML()
        self._name = w.Text("figure", tooltip="The file's name", layout={"width": "200px"})
        self._kind = w.Dropdown(options=list(SUFFIXES), layout={"width": "210px"})
        self._export = w.Button(description="Export", icon="download", layout=NARROW)
        row = w.HBox([self._name, self._kind, self._export], layout={"flex_flow": "row wrap"})
        self._export_section = Section("Export", row, self._exported)
        self._export_section.show(False)
        return [self._placeholder, self._image, self._table, self._export_section, self._code]

    def _listen(self) -> None:
        self._open.on_click(lambda _: self._ask_to_open(self._path.value.strip()))
        self._recorded.observe(lambda _: self._pick_recording(), "value")
        self._plot.observe(lambda _: self._change_plot(), "value")
        self._clear.on_click(lambda _: self._form.clear_filters())
        self._export.on_click(lambda _: self._ask_to_export())
        for control in (self._name, self._kind):
            control.observe(lambda _: self._reset_export(), "value")

    def _queue(self, task: Callable[[], None], report: w.HTML) -> None:
        def guarded() -> None:
            try:
                task()
            except Exception as error:  # it would go to a log that nobody reads
                report.value = block(error, "error")

        self._tasks.submit(guarded)

    def _wait(self) -> None:
        self._tasks.submit(lambda: None).result()

    def _pick_recording(self) -> None:
        if (name := self._recorded.value) != ANY_RECORDING:
            self._ask_to_open(name)

    def _ask_to_open(self, name: str) -> None:
        format = None if self._format.value == AUTOMATIC else self._format.value
        self._opening.value = block(f"Opening {name}…", "note")
        self._queue(lambda: self._open_file(name, format), self._opening)

    def _open_file(self, name: str, format: str | None) -> None:
        if not name:
            raise GpubenchError("Type a file's path, or pick a recording.")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GpubenchWarning)
            source = opened(name, format)
        if name != self._recorded.value:
            self._recorded.value = ANY_RECORDING
        self._show_results(
            source, [str(c.message) for c in caught if c.category is GpubenchWarning]
        )

    def _show_results(self, source: Source, notes: list[str] | None = None) -> None:
        self._form.offer(source.ds)
        # A history opens with its own plot, which suits nothing else.
        if is_history(source.ds) != (self._plot.value == "history"):
            self._plot.value = "history" if is_history(source.ds) else PLOTS[0]
        self._form.show(self._plot.value)
        self._source = source
        counts = source.ds["status"].to_numpy().ravel().tolist()
        summary = ", ".join(f"{counts.count(s):,} {s}" for s in dict.fromkeys(counts))
        lines = [f"{source.name}: {summary or 'no points'}.", *(notes or [])]
        self._opening.value = "".join(block(line, "note") for line in lines)
        self._figure_section.show(True)
        self._filter_section.show(bool(self._form.filters.children))
        self._redraw()

    def _change_plot(self) -> None:
        self._queue(lambda: self._form.show(self._plot.value), self._opening)
        self._ask_for_redraw()

    def _ask_for_redraw(self) -> None:
        """Of several edits in quick succession, only the last is drawn."""
        edit = self._edits = self._edits + 1
        self._image.add_class("gb-stale")
        self._queue(lambda: self._redraw() if edit == self._edits else None, self._placeholder)

    def _redraw(self) -> None:
        if self._source is None:
            return
        self._reset_export()
        try:
            options, filters = self._form.chosen_options(), self._form.chosen_filters()
            call = FigureCall(self._source, self._plot.value, options, filters)
            figure = call.figure()
            self._image.value = png(figure)
            self._table.value = numbers_html(call.numbers(), self._source.ds)
        except Exception as error:  # the form must stay usable
            self._call = self._figure = None
            self._placeholder.value = block(error, "empty")
            self._table.value = self._code.value = ""
        else:
            self._call, self._figure, self._placeholder.value = call, figure, ""
            text = self._code_of(call).rstrip()
            self._code.value = block("This figure, as code", "section") + block(text, "code")
        self._image.layout.display = None if self._call else "none"
        self._image.remove_class("gb-stale")
        self._export_section.show(self._call is not None)

    def _code_of(self, call: FigureCall) -> str:
        held = variable_holding(call.source.ds)
        return call.code(
            call.source.code or held or f"{variable_holding(self) or 'analyser'}.results"
        )

    def _reset_export(self) -> None:
        self._confirmed, self._export.description, self._exported.value = [], "Export", ""

    def _ask_to_export(self) -> None:
        # Read now, so that a double click cannot answer a question that was not yet shown.
        kind, name, confirmed = self._kind.value, self._name.value, self._confirmed
        self._queue(lambda: self._write(kind, name, confirmed), self._exported)

    def _write(self, kind: str, name: str, confirmed: list[Any]) -> None:
        if self._call is None:
            return
        paths = targets(self._call, kind, name)
        existing = [path for path in paths if path.exists()]
        if not set(existing) <= set(confirmed):
            self._confirmed, self._export.description = existing, "Replace"
            names = " and ".join(map(str, existing))
            question = f"{names} exist{'s' * (len(existing) == 1)}. Replace, or change the name."
            self._exported.value = block(question, "note")
            return
        self._reset_export()
        export(self._call, kind, paths)
        self._exported.value = block(f"Wrote {' and '.join(map(str, paths))}.", "note")


class PlotForm:
    """The controls for a plot's arguments (`options`) and for selecting points (`filters`).

    `on_change` is called after each edit.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.options, self.filters = w.VBox(), w.VBox()
        self._menus: dict[str, dict[str, Any]] = {}
        self._values: dict[str, list[Any]] = {}
        self._controls: dict[str, tuple[w.Widget, dict[str, Any] | None]] = {}
        self._lists: dict[str, w.SelectMultiple] = {}

    def offer(self, ds: xr.Dataset) -> None:
        """Start afresh, with what these results hold."""
        found = points(ds, ["time"], labels=["repeat"])
        labels = [name for name in schema.label_names(found.trials) if name in found.rows]
        distinct = {name: found.rows[name].dropna().unique().tolist() for name in labels}
        varying = [n for n in dict.fromkeys([*found.varying, *labels]) if len(distinct[n]) > 1]
        self._values = {
            name: in_natural_order([label(value) for value in distinct[name]])
            for name in found.varying
            if 1 < len(distinct[name]) <= MOST_VALUES
        }
        self._menus = _menus(ds, varying, self._values)
        self._lists = {name: self._list(name, values) for name, values in self._values.items()}
        self._controls = {}
        replace_children(self.filters, list(self._lists.values()))

    def show(self, plot: str) -> None:
        """A choice carries over to the next plot's control of the same label."""
        before = {control.description: control.value for control, _ in self._controls.values()}
        controls: dict[str, tuple[w.Widget, dict[str, Any] | None]] = {}
        for argument, (text, kind) in OPTIONS.get(plot, {}).items():
            style, menu = {"description": text, **row_style()}, self._menus.get(kind)
            if menu is None:
                style |= {"placeholder": HINTS[argument], "continuous_update": False}
                names = list(recordings()) if argument == "ceilings" else []
                control = w.Combobox(value=before.get(text, ""), options=names, **style)
            elif kind == "spokes":
                several = [name for name in menu if name != AUTOMATIC]
                control = w.SelectMultiple(options=several, rows=6, **style)
            else:
                kept = before[text] if before.get(text) in menu else next(iter(menu))
                control = w.Dropdown(options=list(menu), value=kept, **style)
            control.observe(lambda _: self._on_change(), "value")
            controls[argument] = (control, menu)
        self._controls = controls
        replace_children(self.options, [control for control, _ in controls.values()])

    def chosen_options(self) -> dict[str, Any]:
        """Only those that differ from the plot's defaults. This may read a file."""
        chosen: dict[str, Any] = {}
        for argument, (control, menu) in self._controls.items():
            if isinstance(control, w.SelectMultiple):
                chosen[argument] = list(control.value) or None
            elif menu is not None:
                chosen[argument] = menu[control.value]
            elif text := control.value.strip():
                chosen[argument] = opened(text) if argument == "ceilings" else _sizes(text)
        return {argument: value for argument, value in chosen.items() if value is not None}

    def chosen_filters(self) -> dict[str, Any]:
        chosen = {n: [self._values[n][i] for i in box.index] for n, box in self._lists.items()}
        return {
            n: values if len(values) > 1 else values[0] for n, values in chosen.items() if values
        }

    def clear_filters(self) -> None:
        for box in self._lists.values():
            box.value = ()

    def _list(self, name: str, values: list[Any]) -> w.SelectMultiple:
        options = [(str(value), position) for position, value in enumerate(values)]
        rows = min(len(values), 6)
        box = w.SelectMultiple(options=options, description=name, rows=rows, **row_style())
        box.observe(lambda _: self._on_change(), "value")
        return box


def _menus(
    ds: xr.Dataset, labels: list[str], values: Mapping[str, list[Any]]
) -> dict[str, dict[str, Any]]:
    """Each entry's text, and the argument that it stands for. None leaves the argument out."""
    metrics = [
        name
        for name in numeric_names(ds)
        if not name.endswith(("_low", "_high"))
        and name not in ("measured_at", "timer_floor", *schema.SEARCH_VARIABLES)
        and ds[name].notnull().any()
    ]
    lists = {
        "metrics": metrics,
        "any metrics": [*metrics, *(n for n in kernel_metrics(ds) if ds[n].notnull().any())],
        "spreads": ["time_samples", *metrics],
        "times": [name for name in metrics if ds[name].attrs.get("units") == "s"],
        "labels": labels,
        "kinds": list(KINDS),
        "levels": list(RATIOS),
        "axes": [*labels, *(name for name in ("footprint", "operations") if name in metrics)],
    }
    menus: dict[str, dict[str, Any]] = {
        kind: {n: n for n in names} for kind, names in lists.items()
    }
    menus["pairs"] = {name: ["time", name] for name in metrics if name != "time"}
    menus["baselines"] = {
        f"{name} = {value}": {name: value}
        for name, each in values.items()
        for value in each
        if name != "repeat"
    }
    menus["kernels"] = {"each kernel": True, "each solve": False}
    menus["spokes"] = {name: name for name in metrics if name.startswith(PREFIX)}
    menus["weak"] = {"strong": False, "weak": True}
    return {kind: {AUTOMATIC: None} | menu for kind, menu in menus.items()} | {
        "fit": {"not fitted": None, "fitted": True},
        "transfers": {"shown": None, "hidden": False},
    }


def _sizes(text: str) -> dict[str, Any]:
    pairs = [part.partition("=") for part in text.split(",") if part.strip()]
    if not all(sign for _, sign, _ in pairs):
        raise GpubenchError(f"Cache sizes {text!r} need names and bytes, as in L1=32768, L2=1e6.")
    return {name.strip(): literal(size.strip()) for name, _, size in pairs}
