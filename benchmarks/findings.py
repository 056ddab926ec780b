"""Whether gb.explain names a planted fault first, at its line, and drops it for the cure.

`development` has the pairs that shaped the method. Those of `held_out` were written afterwards.
Those of `resources` need a GPU, so they run only when named.
"""

import argparse
import importlib
import sys

import gpubench as gb

USUAL = ["development", "held_out"]
FOUND_TARGET, CLEARED_TARGET = 0.9, 0.95
CEILINGS = ("memory_bound", "compute_bound")


def findings(workload, device):
    ds = gb.explain(workload, device=device)
    if ds.status.item() != "ok":
        sys.exit(f"A workload is {ds.status.item()}: {ds.message.item()}")
    return ds.gb.findings()


def listed(table):
    places = zip(table.kind, table.line.fillna(0), strict=True)
    return " ".join(f"{kind}:{line}" if line else kind for kind, line in places) or "nothing"


def score(pair, device):
    """Whether the fault came first, whether the cure is free of its kind, and of every cause."""
    faulty, cured = findings(pair.faulty, device), findings(pair.cured, device)
    first = faulty.head(1)
    is_found = any((first.kind == pair.kind) & (first.line.isin(pair.lines) | (not pair.lines)))
    is_cleared = pair.kind not in set(cured.kind)
    marks = f"{'found' if is_found else 'MISSED':6} {'cleared' if is_cleared else 'STAYS':7}"
    print(f"{pair.name:28} {marks} faulty: {listed(faulty)}; cured: {listed(cured)}", flush=True)
    return is_found, is_cleared, cured.kind.isin(CEILINGS).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=[*USUAL, "resources"], default=USUAL)
    parser.add_argument("--only", default="", help="the pairs whose names hold this")
    parser.add_argument("--device", default="auto")
    arguments, has_passed = parser.parse_args(), True
    for name in arguments.sets:
        pairs = importlib.import_module(f"planted_faults.{name}").PAIRS
        scores = [score(pair, arguments.device) for pair in pairs if arguments.only in pair.name]
        if count := len(scores):
            found, cleared, clean = map(sum, zip(*scores, strict=True))
            print(
                f"{name}: of {count} faults, {found} came first and {cleared} went with the cure. "
                f"{clean} cures have no finding but their ceiling.\n"
            )
            has_passed &= found >= FOUND_TARGET * count and cleared >= CLEARED_TARGET * count
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
