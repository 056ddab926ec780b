"""Where the kernels, notebooks and data that ship with gpubench are."""

from pathlib import Path

from gpubench.model.program import read_sources

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the three folders inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


def kernel_source(*names: str) -> str:
    """The joined text of files under `kernels/`, such as "fft/baseline.cl"."""
    return read_sources([BUNDLED / "kernels" / name for name in names])
