"""The `gpubench` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gpubench.model.errors import GpubenchError

app = typer.Typer(
    help="Benchmark, tune and analyse compute kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(
    context: typer.Context,
    folder: Annotated[Path, typer.Option(help="Where your copies of the notebooks live.")] = Path(
        "gpubench-notebooks"
    ),
) -> None:
    """Open the notebooks in JupyterLab, which gets any further options (--no-browser, --port)."""
    from gpubench.cli.lab import open_lab

    open_lab(folder, context.args)


@app.command()
def doctor() -> None:
    """Check that each device can build and run a kernel, and say what to install if not."""
    from gpubench.api.catalogue import device_problem, devices
    from gpubench.engine.discovery import no_device_advice
    from gpubench.model.version import __version__

    typer.echo(f"gpubench {__version__}, Python {sys.version.split()[0]}")
    if not (found := devices()):
        raise GpubenchError(no_device_advice())
    problems = [device_problem(device) for device in found]
    for device, problem in zip(found, problems, strict=True):
        typer.echo(
            f"{device.id}  {device.name} ({device.kind}, {device.driver}): {problem or 'works'}"
        )
    if all(problems):
        raise GpubenchError("No device works.")


def main() -> None:
    try:
        app()
    except GpubenchError as error:
        sys.exit(f"gpubench: {error}")
