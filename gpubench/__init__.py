"""Benchmark, tune and analyse compute kernels.

The public names are listed in `__init__.pyi`, and each is imported when it is first used.
"""

import sys

import lazy_loader

from gpubench.core.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def load_ipython_extension(shell: object) -> None:
    """Add `%%kernel` and `%bench`. `%load_ext gpubench` and importing the package both do."""
    from gpubench.widgets.magic import register

    register(shell)


if _shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
