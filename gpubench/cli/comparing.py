"""`gpubench compare` and `gpubench history`: whether a change made something slower, and which."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from gpubench.api.project import Name, names_a_file
from gpubench.cli import measuring, parsing
from gpubench.cli.measuring import Options as Options
from gpubench.cli.output import BAD_RESULTS, INTERRUPTED, UNDECIDED
from gpubench.cli.output import Output as Output
from gpubench.core.errors import GpubenchError, Status
from gpubench.core.git import SHORT
from gpubench.core.protocol import Protocol
from gpubench.core.system import noting_interrupts

if TYPE_CHECKING:
    import xarray as xr

OWN_FLAGS = "\nAny other flag, such as --n 1000,4000, gives a parameter of the workload."


@dataclass(frozen=True)
class Judging:
    """The options that say how verdicts are reached. `budget` is as it was typed."""

    threshold: float
    budget: str | None
    share: Sequence[Path]
    fail_on_regression: bool = False

    def __post_init__(self) -> None:
        if (threshold := self.threshold) >= 1:
            typer.echo(
                f"gpubench: warning: --threshold {threshold:g} lets a change of {threshold:.0%} "
                f"pass. For {threshold:g}%, give {threshold / 100:g}.",
                err=True,
            )

    @property
    def seconds(self) -> Any:
        return None if self.budget is None else parsing.plain_value(self.budget.removesuffix("s"))


def show_help(context: typer.Context) -> None:
    typer.echo(f"{context.get_help()}\n{measuring.protocol_help()}\n{OWN_FLAGS}")


def compare_files(
    paths: Sequence[Path],
    format: str | None,
    selections: Sequence[str],
    on: str | None,
    judging: Judging,
    output: Output,
) -> None:
    from gpubench.api.comparing import compare
    from gpubench.cli.analysing import opened

    output.check(paths)
    old, new = (opened([path], format, selections) for path in paths)
    result = compare(old, new, parsing.listed(on) if on else None, threshold=judging.threshold)
    subject = f"{paths[1]} against {paths[0]}." * judging.fail_on_regression
    _show(result, subject, output)
    if judging.fail_on_regression:
        raise typer.Exit(_status(result))


def compare_against(
    arguments: Sequence[str], revision: str, options: Options, judging: Judging, output: Output
) -> None:
    names, params, protocol = _read(arguments, "compare bench.py:saxpy --against main")
    output.check(options.files())
    from gpubench.api.against import Asked, against

    asked = Asked(
        params,
        protocol=protocol,
        threshold=judging.threshold,
        budget=judging.seconds,
        **options.keywords(),
    )
    with noting_interrupts() as interrupts:
        result = against(names, revision, asked, judging.share)
    old, new, dirty = (result[n].values.flat[0] for n in ("old_commit", "new_commit", "new_dirty"))
    subject = (
        f"{', '.join(name.text for name in names)} at {new[:SHORT]}"
        f"{' with uncommitted changes' * bool(dirty)}, against {revision} ({old[:SHORT]})."
    )
    _show(result, subject, output)
    if interrupts:
        raise typer.Exit(INTERRUPTED)
    if not (result["new_status"] == Status.OK.value).any() and judging.fail_on_regression:
        raise typer.Exit(BAD_RESULTS)  # or a benchmark that is broken on both sides would pass
    raise typer.Exit(_status(result) if judging.fail_on_regression else 0)


def _show(result: "xr.Dataset", subject: str, output: Output) -> None:
    """With a `subject`, which says what was compared, it is a summary and not a bare table."""
    from gpubench.formats.exports.tables import markdown_summary
    from gpubench.results.regressions import headline, summary

    lines = summary(result)
    if subject:
        output = replace(
            output, markdown=markdown_summary(result, headline(result), subject, lines)
        )
        lines = [*lines, subject, headline(result)]
    output.write(result)
    for line in lines:
        typer.echo(line, err=output.printed != "text")


def _status(result: "xr.Dataset") -> int:
    from gpubench.results.regressions import Concern, concerns

    found = set(concerns(result)["concern"])
    if found & {Concern.BROKEN, Concern.SLOWER}:
        return BAD_RESULTS
    return UNDECIDED if Concern.UNDECIDED in found else 0


def _read(arguments: Sequence[str], example: str) -> tuple[list[Name], dict[str, Any], Protocol]:
    """Nothing is imported from the user's tree, so any other flag is taken for a parameter."""
    words, flags = measuring.named(arguments, example)
    for word in (word for word in words if not names_a_file(word)):
        raise GpubenchError(
            f"{word!r} has no commits of yours to measure. Name a workload in your repository, as "
            f"in `gpubench {example}`."
        )
    params, protocol, _ = measuring.read_flags(flags, {}, ",".join(words), takes_any=True)
    return list(map(Name.read, dict.fromkeys(words))), params, protocol


def history(
    arguments: Sequence[str],
    commits: str,
    bisect_above: int,
    options: Options,
    judging: Judging,
    output: Output,
) -> None:
    (name, *others), params, protocol = _read(arguments, "history bench.py:saxpy --commits v1.0..")
    if others:
        raise GpubenchError("A history takes one FILE.py:NAME. For several, let NAME be a list.")
    output.check(options.files())
    from gpubench.api.history import history
    from gpubench.formats.exports.tables import markdown_summary
    from gpubench.results.history import summary

    with noting_interrupts() as interrupts:
        ds = history(
            name.text,
            params,
            commits=parsing.one_or_several(parsing.listed(commits)),
            threshold=judging.threshold,
            bisect_above=bisect_above,
            share=judging.share,
            metrics=parsing.listed(options.metrics),
            protocol=protocol,
            **({} if judging.budget is None else {"budget": judging.seconds}),
            **options.keywords(),
        )
    lines = summary(ds)
    markdown = markdown_summary(ds, lines[0], f"{name.text} over {commits}.", lines[1:])
    replace(output, markdown=markdown).write(ds)
    for line in lines:
        typer.echo(line, err=output.printed != "text")
    if interrupts or not (ds["status"] == Status.OK.value).any():
        raise typer.Exit(INTERRUPTED if interrupts else BAD_RESULTS)
