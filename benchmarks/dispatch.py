"""What a dispatch table loses at sizes that were not tuned.

python benchmarks/dispatch.py [--device auto] [--budget 100] [--variants tuned tiled] [--small]
python benchmarks/dispatch.py --recorded [FOLDER]

On a device, `gemm` and `conv2d` are tuned at five sizes. At four others, the table's choice is
timed in turns with the winner of a search made there. The target is a loss under 5%.

With --recorded, each size of an exhaustive space is left out in turn, and the table is made of the
others. The loss is against the best recorded time at that size.
"""

import argparse
import math
import statistics
import warnings
from pathlib import Path

import gpubench as gb

TARGET = 0.05
PROTOCOL = gb.Protocol(budget=0.1, warmup=0.01)
TUNED, UNTUNED = (256, 512, 1024, 2048, 4096), (384, 1000, 1536, 3000)
PROBLEMS = {
    "gemm": lambda side: {"n": side},
    "conv2d": lambda side: {"rows": 2 * side, "cols": 2 * side},
}


def measured(app, variant, options):
    where = {"device": options.device, "protocol": PROTOCOL}

    def search(side):
        params = problem(side) | {"variant": variant}
        return gb.tune(app, params, budget=options.budget, **where)

    def problem(side):
        return PROBLEMS[app](side // 16 if options.small else side)

    table = gb.combine(map(search, TUNED)).gb.dispatch(workload=app, protocol=PROTOCOL)
    for side in UNTUNED:
        choice, best = table.choose(**problem(side)), search(side).gb.best()
        winner = {name: best[name] for name in choice}
        if choice == winner:
            yield problem(side), 0.0, "the same configuration"
            continue
        pair = gb.compare((app, winner), (app, choice), params=problem(side), **where)
        low, high = pair.ratio_low.item() - 1, pair.ratio_high.item() - 1
        yield problem(side), pair.ratio.item() - 1, f"{low:+.1%} to {high:+.1%}"


def left_out(ds, max_configs):
    """Each problem, and the loss there of a table of the others. A choice that failed loses all."""
    rows = ds.gb.table(["time"])
    names = [n for n in ds.coords if ds[n].attrs.get("role") == "problem" and n != "problem_size"]
    for values, own in rows.groupby(names):
        problem = dict(zip(names, values, strict=True))
        is_other = sum(ds[name] != value for name, value in problem.items()) > 0
        others = ds.assign(status=ds.status.where(is_other, "pending"))
        choice = others.gb.dispatch(max_configs).choose(**problem)
        searched = {name: value for name, value in choice.items() if own[name].nunique() > 1}
        chosen = own[(own[list(searched)] == list(searched.values())).all(axis=1)].iloc[0]
        best = own.loc[own.time.idxmin()]
        loss = chosen.time / best.time - 1 if chosen.status == "ok" else math.inf
        note = f"the median configuration loses {own.time.median() / best.time - 1:.0%}"
        yield (
            problem,
            loss,
            note + "; the intervals overlap" * bool(loss and chosen.time_low <= best.time_high),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--recorded", nargs="?", type=Path, const=Path(__file__).with_name("spaces")
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--apps", nargs="+", default=list(PROBLEMS))
    parser.add_argument("--variants", nargs="+", default=["tuned", "tiled"])
    parser.add_argument("--small", action="store_true", help="sides a sixteenth as long")
    options = parser.parse_args()
    warnings.simplefilter("ignore", gb.GpubenchWarning)  # of ties, and of unrecorded constraints
    if options.recorded:
        for path in sorted(options.recorded.glob("*.nc")):
            for max_configs in (None, 1):
                print(f"{path.stem}, max_configs={max_configs}")
                losses = []
                for problem, loss, note in left_out(gb.load(path), max_configs):
                    print(f"  {problem}: {loss:.1%} ({note})")
                    losses.append(loss)
                print(f"  median {statistics.median(losses):.1%}, worst {max(losses):.1%}")
        return
    for app in options.apps:
        for variant in options.variants:
            for problem, loss, note in measured(app, variant, options):
                verdict = "within" if loss < TARGET else "OVER"
                print(f"{app} {variant} {problem}: {loss:+.1%} ({note}), {verdict}", flush=True)


if __name__ == "__main__":
    main()
