"""Benchmark, tune and analyse compute kernels. Names are imported when first used."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from gpubench.model.version import __version__ as __version__

if TYPE_CHECKING:
    from gpubench import cltune, published, strategies
    from gpubench.api.catalogue import apps, devices, metrics, register_metric
    from gpubench.api.checking import check
    from gpubench.api.comparing import compare
    from gpubench.api.files import combine, load, recorded, save
    from gpubench.api.rerunning import rerun
    from gpubench.api.running import compute, run, start
    from gpubench.api.tuning import forget, tune
    from gpubench.api.versioning import versions
    from gpubench.engine.job import Job
    from gpubench.model.application import Application, Counts, Expected
    from gpubench.model.arguments import In, InOut, Local, Out, Scratch
    from gpubench.model.command import Command
    from gpubench.model.device import Device
    from gpubench.model.errors import GpubenchError, GpubenchWarning
    from gpubench.model.function import Function
    from gpubench.model.kernel import Kernel
    from gpubench.model.metric import Metric
    from gpubench.model.parameter import Parameter
    from gpubench.model.program import Program
    from gpubench.model.protocol import Protocol
    from gpubench.model.simulation import Simulation
    from gpubench.model.space import Space
    from gpubench.widgets.analyser import Analyser
    from gpubench.widgets.explorer import Explorer
    from gpubench.widgets.tuner import Tuner

_PUBLIC = {
    "api.catalogue": ("apps", "devices", "metrics", "register_metric"),
    "api.checking": ("check",),
    "api.comparing": ("compare",),
    "api.files": ("combine", "load", "recorded", "save"),
    "api.rerunning": ("rerun",),
    "api.running": ("compute", "run", "start"),
    "api.tuning": ("forget", "tune"),
    "api.versioning": ("versions",),
    "engine.job": ("Job",),
    "model.application": ("Application", "Counts", "Expected"),
    "model.arguments": ("In", "InOut", "Local", "Out", "Scratch"),
    "model.command": ("Command",),
    "model.device": ("Device",),
    "model.errors": ("GpubenchError", "GpubenchWarning"),
    "model.function": ("Function",),
    "model.kernel": ("Kernel",),
    "model.metric": ("Metric",),
    "model.parameter": ("Parameter",),
    "model.program": ("Program",),
    "model.protocol": ("Protocol",),
    "model.simulation": ("Simulation",),
    "model.space": ("Space",),
    "widgets.analyser": ("Analyser",),
    "widgets.explorer": ("Explorer",),
    "widgets.tuner": ("Tuner",),
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}

_SUBMODULES = ("cltune", "published", "strategies")

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"gpubench.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpubench' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"gpubench.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Add the `%%kernel` cell magic. `%load_ext gpubench` and importing the package both do."""
    from gpubench.widgets.magic import register

    register(shell)


if _shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
