"""How near the optimum a search gets with a prior, in replay.

pip install kernel-tuner
python benchmarks/priors.py cards [FOLDER] [--seeds 10]
python benchmarks/priors.py sizes [FOLDER] [--seeds 10] [--recorded-on cpu]

`cards` leaves one card out of each family of spaces in FOLDER, by default $GPUBENCH_SAMPLES/spaces,
and gives it the others as the prior: whole, searched briefly, shuffled or reversed. The settings
of the search were chosen on these.

`sizes` uses the recordings of record_spaces.py, on which nothing was chosen, and sets Kernel
Tuner's strategies beside ours. A score is optimum / best found.
"""

import argparse
import math
import os
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from search_quality import PEER, theirs

import gpubench as gb
from gpubench.results import schema
from gpubench.results.layout import groups_of, to_trials

CARD_BUDGETS = (10, 20, 50, 100)
SIZE_BUDGETS = (10, 20, 50)
PEERS = ("adaptive_tabu_greywolf", "genetic_algorithm", "pso")


def costs_of(ds):
    return ds["time"].where(ds["status"] == "ok", math.inf).values


def scores(optimum, found, budgets):
    """No strategy of ours that is used here plans by its budget, so one search serves for all."""
    return {budget: optimum / min(found[:budget]) for budget in budgets if budget <= len(found)}


def shuffled(ds, seed):
    order = np.random.default_rng(seed).permutation(ds.sizes["trial"])
    return ds.assign(
        {name: ds[name].copy(data=ds[name].values[order]) for name in ("time", "status")}
    )


def by_card(folder, seeds):
    spaces = {path.name.split(".")[0]: gb.load(path) for path in sorted(folder.glob("*.csv.gz"))}
    families = {name: name.split("_")[0] for name in spaces}
    others = {
        name: [each for each in spaces if each != name and families[each] == families[name]]
        for name in spaces
    }
    names = [name for name in spaces if others[name]]
    for seed in seeds:
        plain = {name: gb.tune(spaces[name], budget=100, seed=seed) for name in names}
        for name in names:
            whole = [spaces[each] for each in others[name]]
            priors = {
                "other cards": (whole, 50),
                "100 evaluations on each": ([plain[each] for each in others[name]], 20),
                "shuffled": ([shuffled(ds, seed) for ds in whole], 100),
                "reversed": ([ds.assign(time=1 / ds["time"]) for ds in whole], 100),
            }
            searches = {"none": plain[name]} | {
                label: gb.tune(spaces[name], prior=prior, budget=budget, seed=seed)
                for label, (prior, budget) in priors.items()
            }
            for label, ds in searches.items():
                row = scores(costs_of(spaces[name]).min(), costs_of(ds), CARD_BUDGETS)
                is_dropped = "dropped" in ds["search_note"].values[0]
                yield {"search": label, "space": name, **row, "dropped": float(is_dropped)}


def problems_of(trials):
    groups = groups_of(trials, schema.with_role(trials, "problem"))
    return [trials.isel(trial=groups == group) for group in range(groups.max() + 1)]


def by_size(folder, recorded_on, seeds):
    for path in sorted(folder.glob(f"{recorded_on}_*.nc")):
        trials = to_trials(gb.load(path))
        trials = trials.isel(trial=trials["status"].values != "invalid")
        sizes = problems_of(trials)
        for seed in seeds:
            for number, label, row in searches_of_sizes(trials, sizes, seed):
                yield {"search": label, "space": f"{path.stem} {number + 1}", **row}


def searches_of_sizes(trials, sizes, seed):
    optima, most = [costs_of(ds).min() for ds in sizes], max(SIZE_BUDGETS)
    # One call over all sizes, for each budget. The first size has nothing to learn from.
    for budget in SIZE_BUDGETS:
        for number, ds in enumerate(problems_of(gb.tune(trials, budget=budget, seed=seed))):
            yield number, "its own earlier sizes", scores(optima[number], costs_of(ds), [budget])
    for number, ds in enumerate(sizes):
        options = {
            "no prior": {},
            "the other sizes, whole": {"prior": sizes[:number] + sizes[number + 1 :]},
            "random": {"strategy": "random"},
        }
        for label, each in options.items():
            found = costs_of(gb.tune(ds, budget=most, seed=seed, **each))
            yield number, label, scores(optima[number], found, SIZE_BUDGETS)
        for name in PEERS:
            yield number, PEER + name, peer_scores(name, ds, seed)


def peer_scores(name: str, ds: xr.Dataset, seed: int):
    frame = pd.DataFrame({each: ds[each].values for each in schema.with_role(ds, "tuning")})
    space, costs = gb.Space.from_points(frame.loc[:, frame.nunique() > 1].astype(int)), costs_of(ds)
    search = theirs(name, space, costs)
    return {budget: costs.min() / min(search(budget, seed)[0][:budget]) for budget in SIZE_BUDGETS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("across", choices=["cards", "sizes"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--recorded-on", default="h200", help="how the recordings' names begin")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.across == "cards":
        folder = options.folder or Path(os.environ.get("GPUBENCH_SAMPLES", "."), "spaces")
        rows = list(by_card(folder, seeds))
    else:
        folder = options.folder or Path(__file__).parent / "spaces"
        rows = list(by_size(folder, options.recorded_on, seeds))
    if not rows:
        raise SystemExit(f"No spaces in {folder}.")

    by_space = pd.DataFrame(rows).groupby(["search", "space"])
    variances = (by_space.sem() ** 2).groupby("search")
    errors = (variances.sum() ** 0.5 / variances.count()).add_prefix("error ")
    print(by_space.mean().round(3).to_string(na_rep=""), end="\n\n")
    print(by_space.mean().groupby("search").mean().join(errors).round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
