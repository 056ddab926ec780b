"""The answer of a sweep or a search: who won among which rivals, and how surely.

The order is that of `ds.gb.best`. A point with no rival is never called a winner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from gpubench.core.errors import Status
from gpubench.core.parameters import NOT_APPLICABLE
from gpubench.core.record import BETWEEN_RUNS
from gpubench.core.units import readable
from gpubench.formats.report import parts
from gpubench.formats.report.parts import BAD, GOOD, UNSURE, Answer, Column, LeftOut
from gpubench.plot.canvas import units_of
from gpubench.results import schema
from gpubench.results.ceilings import ABOVE_CEILING
from gpubench.results.points import counted, listed, names_of
from gpubench.results.ranking import front_of
from gpubench.results.rivals import (
    UNCHECKED,
    in_order,
    objectives_of,
    ranking_columns,
    separate_labels,
    sign_of,
    tiers,
)
from gpubench.results.schema import INPUTS_GROUP
from gpubench.results.tables import (
    commonest_failure,
    has_failed,
    interval_name,
    is_ok,
    table,
    telling_apart,
)

MOST_PROBLEMS, MOST_LISTED = 24, 8
LONGEST_IN_A_HEADLINE = 44
# Columns that `ranked` adds, under names that no parameter can have.
PROBLEM, PLACE, TIED, OUTRANKED = "its problem", "its place", "is tied", "is outranked"


@dataclass(frozen=True)
class Ranking:
    """A row for each point, with repeats pooled.

    rows: those that have a score come first, each above the rivals that it beats. `PROBLEM` is
        equal for rivals, `PLACE` counts from 0 among them, `TIED` marks a point that cannot be told
        from its winner, and `OUTRANKED` one whose score is better than its winner's.
    apart: the labels that tell problems apart.
    knobs: the labels that tell rivals apart.
    """

    ds: xr.Dataset
    metric: str
    rows: pd.DataFrame
    apart: list[str]
    knobs: list[str]

    @property
    def scored(self) -> pd.DataFrame:
        return self.rows[self.rows[PLACE].notna()]

    @property
    def winners(self) -> pd.DataFrame:
        """The first of each problem that has rivals, in the problems' order."""
        contested = self.rows[PROBLEM].isin(self.rows[PROBLEM][self.rows[PLACE] > 0])
        return self.rows[contested & (self.rows[PLACE] == 0)].sort_values(PROBLEM)

    def shown(self, value: float) -> str:
        return readable(value, units_of(self.ds[self.metric]))


def ranked(ds: xr.Dataset, metrics: Sequence[str]) -> Ranking:
    """`ds` has been through `with_inputs_group`. The rows hold `metrics` too."""
    objectives = [name for name in objectives_of(ds) if name in ds] or ["time"]
    metric, names = objectives[0], list(dict.fromkeys([*objectives, *metrics]))
    extra = [*ranking_columns(ds), *["search_note"] * ("search_note" in ds)]
    rows = table(ds, names, pooled=True, extra=extra)
    separate = separate_labels(ds)
    rows[PROBLEM] = _problems(rows, separate)
    scored = in_order(ds, rows, metric)
    rows = pd.concat([scored, rows.drop(scored.index)])
    rows[PLACE] = scored.groupby(PROBLEM).cumcount()
    rows[TIED], rows[OUTRANKED] = _against_the_winner(ds, rows, metric)
    others = [name for name in schema.labels_but_repeat(ds) if name not in separate]
    if schema.has_versions(ds):  # a version's label stands for its kernel's name
        others = ["variant", *(name for name in others if name not in ("app", "variant"))]
    knobs = [name for name in others if rows.groupby(PROBLEM)[name].nunique().max() > 1]
    if "variant" in knobs and not is_search(ds):  # the defaults that follow would crowd its name
        knobs = telling_apart(rows, sorted(knobs, key=lambda name: name != "variant"), [PROBLEM])
    first = rows.drop_duplicates(PROBLEM)
    return Ranking(ds, metric, rows, telling_apart(first, separate), knobs)


def _problems(rows: pd.DataFrame, separate: Sequence[str]) -> pd.Series:
    """A number for each set of rivals. A label that some of them lack sets none apart."""
    problems = pd.Series(0, rows.index)
    for name in sorted(separate, key=lambda name: (rows[name] == NOT_APPLICABLE).sum()):
        codes = pd.Series(pd.factorize(rows[name])[0], rows.index)
        kinds = codes.mask(rows[name] == NOT_APPLICABLE).groupby(problems).transform("nunique")
        problems = codes.groupby([problems, codes.where(kinds > 1, -1)], sort=False).ngroup()
    return problems


def _against_the_winner(
    ds: xr.Dataset, rows: pd.DataFrame, metric: str
) -> tuple[pd.Series, pd.Series]:
    """`TIED` and `OUTRANKED`. Points tie as in a search's finals: their intervals overlap."""
    sign, tier = sign_of(ds, metric), pd.Series(tiers(ds, rows, [metric]), rows.index)
    cost = (sign * rows[metric]).where(rows[PLACE].notna())
    ends = (rows.get(f"{metric}_{end}", rows[metric]) for end in ("low", "high")[::sign])
    good, bad = ((sign * end).fillna(cost) for end in ends)
    good = good.where(tier == 0, cost)  # a few screening samples give too wide an interval

    def winners(values: pd.Series) -> pd.Series:
        return values.groupby(rows[PROBLEM]).transform("first")

    follows = rows[PLACE] > 0
    is_tied = follows & (tier < UNCHECKED) & (good <= winners(bad))
    return is_tied, follows & ~is_tied & (cost < winners(cost))


def answer(ranking: Ranking, left_out: LeftOut) -> Answer:
    ds, rows = ranking.ds, ranking.rows
    kind = "Search" if is_search(ds) else "Imported results" if is_imported(ds) else "Sweep"
    if rows.empty or (rows["status"] == Status.PENDING.value).all():
        return Answer(kind, "Nothing has been measured", UNSURE)
    if not is_ok(rows).any():
        headline, cause = "No point is ok, so none is best", commonest_failure(ds)
        return Answer(kind, headline, BAD, log=cause, notes=_gaps(rows))
    if ranking.scored.empty:
        headline = f"{counted(int(is_ok(rows).sum()))} with no value of {ranking.metric}"
        found = Answer(kind, headline, detail="So nothing is ranked. The table has the rest.")
    elif len(objectives := objectives_of(ds)) == 2 and set(objectives) <= set(rows):
        found = _front(ranking, objectives, left_out)
    elif ranking.winners.empty:
        found = _no_rivals(ranking)
    elif ranking.scored[PROBLEM].nunique() == 1:
        found = _one_winner(ranking)
    else:
        found = _several_winners(ranking, left_out)
    kind = "Measurement" if kind == "Sweep" and len(rows) == 1 else kind
    return replace(found, kind=kind, notes=[*found.notes, *_gaps(rows), *_search_notes(ranking)])


def is_search(ds: xr.Dataset) -> bool:
    return "search_strategy" in ds and bool((ds["search_strategy"] != "").any())


def is_imported(ds: xr.Dataset) -> bool:
    """Whether another tool measured these results."""
    versions = ds["gpubench_version"].values if "gpubench_version" in ds else np.array([""])
    return bool(versions.size and (versions == "").all())


def _best(ranking: Ranking) -> str:
    return "fastest" if ranking.metric == "time" else f"best in {ranking.metric}"


def _no_rivals(ranking: Ranking) -> Answer:
    scored, metric = ranking.scored, ranking.metric
    if len(scored) == 1:
        row = scored.iloc[0]
        name, value = parts.cut(row["app"] or "The one point"), ranking.shown(row[metric])
        headline = f"{name} takes {value}" if metric == "time" else f"{name}: {metric} is {value}"
        chips = _chips(scored, [n for n in (*ranking.apart, *ranking.knobs) if n != "app"])
        notes = ["No other point is ok, so it had no rival."] * (len(ranking.rows) > 1)
        return Answer(
            "", headline, "", _interval(ranking, row), chips, (), notes + _doubts(ranking, scored)
        )
    low, high = (ranking.shown(value) for value in scored[metric].agg(["min", "max"]))
    what = "take from" if metric == "time" else f"have {metric} from"
    return Answer(
        "",
        f"{counted(len(scored))} {what} {low} to {high}",
        detail=f"They differ in {_apart(ranking)}, so they are no rivals and none is the winner.",
        notes=_doubts(ranking, scored),
    )


def _apart(ranking: Ranking) -> str:
    return ", ".join("their inputs" if name == INPUTS_GROUP else name for name in ranking.apart)


def _one_winner(ranking: Ranking) -> Answer:
    scored, metric = ranking.scored, ranking.metric
    winner, ties = scored.iloc[0], int(scored[TIED].sum())
    name, value = names_of(scored[:1], ranking.knobs)[0], ranking.shown(winner[metric])
    is_named = 0 < len(name) <= LONGEST_IN_A_HEADLINE
    detail, chips = _interval(ranking, winner), []
    if ties:
        headline = f"{ties + 1:,} configurations tie for {_best(ranking)}, at about {value}"
        detail = "The measurements do not say which of them is better."
    elif is_named:
        headline = f"{name} is {_best(ranking)}, at {value}"
    else:
        headline = f"The {_best(ranking)} of {len(scored):,} configurations is at {value}"
        chips = _chips(scored[:1], ranking.knobs)
    if not ties and (lead := _lead(ranking, scored)):
        detail += f" It leads the next by {lead}."
    leaders = scored[(scored[PLACE] == 0) | scored[TIED]]
    listing = pd.concat([leaders, scored.drop(leaders.index)])[:MOST_LISTED]
    standings = [_standing(row, ties) for row in listing.to_dict("records")]
    columns = [parts.words("place", standings, "standing")]
    columns += [parts.labels(listing, name) for name in ranking.knobs]
    return Answer(
        "",
        headline,
        GOOD if winner["verified"] and not ties else "",
        detail.strip(),
        chips,
        [*columns, *_values(ranking, listing)],
        _doubts(ranking, scored[:1]) + _ranking_notes(ranking),
    )


def _standing(row: dict, ties: int) -> str:
    if row[TIED] or (ties and row[PLACE] == 0):
        return "tied"
    if row[OUTRANKED]:
        return "screened only" if row["verified"] else "unverified"
    return f"{row[PLACE] + 1:.0f}"


def _lead(ranking: Ranking, rivals: pd.DataFrame) -> str:
    """The factor between the winner's score and the next, unless any rival's reads better."""
    scores = rivals[ranking.metric]
    if rivals[OUTRANKED].any() or not (scores > 0).all():
        return ""
    ratios = (scores.iloc[1:] / scores.iloc[0]) ** sign_of(ranking.ds, ranking.metric)
    return parts.times(ratios.min())


def _several_winners(ranking: Ranking, left_out: LeftOut) -> Answer:
    scored, winners = ranking.scored, ranking.winners
    ties = scored.groupby(PROBLEM)[TIED].sum()[winners[PROBLEM]].to_numpy()
    names = pd.Series(names_of(winners, ranking.knobs))
    wins, problems = names[ties == 0].value_counts(), counted(len(winners), "problem")
    if wins.empty:
        headline = f"No clear winner: the leaders tie in {'all ' * (len(winners) > 1)}{problems}"
    elif len(wins.index[0]) > LONGEST_IN_A_HEADLINE or 2 * wins.iloc[0] <= len(winners):
        headline = f"What is {_best(ranking)} in each of {problems}"
    else:
        share = "all" if wins.iloc[0] == len(winners) > 1 else f"{wins.iloc[0]:,} of"
        headline = f"{wins.index[0]} is {_best(ranking)} in {share} {problems}"
    detail = f"Points that differ in {_apart(ranking)} are no rivals, so each is ranked apart."
    detail += f" The leaders tie in {int((ties > 0).sum()):,}." * bool(ties.any() and len(wins))
    notes = _doubts(ranking, winners) + _ranking_notes(ranking)
    if alone := scored[PROBLEM].nunique() - len(winners):
        notes.append(f"In {counted(alone, 'other problem')}, one point is ok and has no rival.")
    if len(winners) > MOST_PROBLEMS:
        said = f"The winners are listed for {MOST_PROBLEMS} of {problems}; ds.gb.best has all."
        notes.append(left_out.add(said))
    first = winners[:MOST_PROBLEMS]
    margins = [_margin(ranking, scored[scored[PROBLEM] == each]) for each in first[PROBLEM]]
    columns = [
        *(parts.labels(first, name) for name in ranking.apart),
        *(_as_winner(parts.labels(first, name)) for name in ranking.knobs),
        *_values(ranking, first),
        Column("lead", margins),
    ]
    return Answer("", headline, "", detail, (), columns, notes)


def _as_winner(column: Column) -> Column:
    return column._replace(style=f"winner {column.style}")


def _margin(ranking: Ranking, rivals: pd.DataFrame) -> parts.Cell:
    """How one problem's winner stands against its rivals."""
    doubt = ", unverified" * (not rivals["verified"].iloc[0] and not is_imported(ranking.ds))
    if ties := int(rivals[TIED].sum()):
        other = names_of(rivals[rivals[TIED]][:1], ranking.knobs)[0]
        is_named = ties == 1 and len(other) <= LONGEST_IN_A_HEADLINE
        text = f"tied with {other if is_named else counted(ties, 'other')}"
        return parts.Cell(text + doubt, None, UNSURE)
    if rivals[OUTRANKED].any():
        return parts.Cell(f"an unconfirmed point reads better{doubt}", None, UNSURE)
    return parts.Cell((_lead(ranking, rivals) + doubt).lstrip(", "), None, UNSURE * bool(doubt))


def _front(ranking: Ranking, objectives: Sequence[str], left_out: LeftOut) -> Answer:
    groups = ranking.rows.groupby(PROBLEM)
    front = pd.concat(front_of(ranking.ds, rivals, objectives) for _, rivals in groups)
    notes, first = _doubts(ranking, front), front[:MOST_PROBLEMS]
    if len(front) > MOST_PROBLEMS:
        said = f"Of the Pareto front, {MOST_PROBLEMS} points are listed; ds.gb.pareto has all."
        notes.append(left_out.add(said))
    columns = [parts.labels(first, name) for name in (*ranking.apart, *ranking.knobs)]
    columns += [parts.numbers(n, first[n], units_of(ranking.ds[n])) for n in objectives]
    both = " and ".join(objectives)
    return Answer(
        "",
        f"The Pareto front of {both} has {counted(len(front))}",
        detail="With two objectives, no one point need be best. No rival beats these in both.",
        columns=columns,
        notes=notes,
    )


def _values(ranking: Ranking, rows: pd.DataFrame) -> list[Column]:
    metric, units = ranking.metric, units_of(ranking.ds[ranking.metric])
    values = parts.numbers(metric, rows[metric], units)
    return [values, *parts.intervals(interval_name(ranking.ds), rows, metric, units)]


def _interval(ranking: Ranking, row: pd.Series) -> str:
    low, high = (row.get(f"{ranking.metric}_{end}", np.nan) for end in ("low", "high"))
    text = parts.interval(low, high, units_of(ranking.ds[ranking.metric]))
    return text and f"Its {interval_name(ranking.ds)} is {text}."


def _chips(row: pd.DataFrame, names: Sequence[str]) -> list[str]:
    return [parts.cut(text) for name in names for text in names_of(row, [name]) if text]


def _doubts(ranking: Ranking, named: pd.DataFrame) -> list[str]:
    """What a reader must know of the points that the answer names."""
    is_others = is_imported(ranking.ds)
    unchecked = "by gpubench, since another tool measured" if is_others else "against a reference"
    is_impossible = named["message"].str.contains(ABOVE_CEILING, regex=False)
    doubts = {
        f"not verified {unchecked}": ~named["verified"].astype(bool),
        "near the timer's floor, so the time is coarse": named["near_timer_floor"],
        "faster than the device can be, so something is wrong": is_impossible,
    }
    if "throttled" in named and named["throttled"].dtype == bool:
        doubts["from a device that was throttled"] = named["throttled"]
    if "finalist" in named and is_search(ranking.ds) and not is_others:
        was_searched = named["objective"] == ranking.metric
        doubts["only screened, and not measured again"] = was_searched & ~named["finalist"]

    def which(count: int) -> str:
        if len(named) == 1:
            return "This point is" if ranking.winners.empty else "The leader is"
        if count == len(named):
            return "These points are"
        return f"Of these points, {count:,} {'is' if count == 1 else 'are'}"

    return [f"{which(int(flags.sum()))} {text}." for text, flags in doubts.items() if flags.any()]


def _ranking_notes(ranking: Ranking) -> list[str]:
    """Why the order may not be what the numbers suggest, or may not hold."""
    ds, scored, notes = ranking.ds, ranking.scored, []
    outranked = scored[scored[OUTRANKED]]
    is_unchecked = tiers(ds, scored, [ranking.metric])[scored[OUTRANKED]] >= UNCHECKED
    if count := int(is_unchecked.sum()):
        notes.append(
            f"Ranked lower despite a better reading: {counted(count, 'unverified point')}."
        )
    if count := len(outranked) - int(is_unchecked.sum()):
        notes.append(f"Ranked lower despite a better reading: {counted(count)} only screened.")
    ends = ranking.winners.get(f"{ranking.metric}_low")
    if ends is None or ends.isna().any():
        notes.append(f"With no interval of {ranking.metric}, a small lead may be chance.")
    elif "interval_kind" not in ds or not (ds["interval_kind"] == BETWEEN_RUNS).any():
        notes.append("The intervals hold within one run, so a small lead may not repeat.")
    if is_imported(ds) and not schema.with_role(ds, "problem") and not is_search(ds):
        notes.append(
            f"The file does not say whether any of {listed(ranking.knobs)} changes the amount of "
            "work. All points are ranked together, which is fair only if none does."
        )
    return notes


def _gaps(rows: pd.DataFrame) -> list[str]:
    """A sentence on the points that failed, and one on those never measured."""
    counts = rows["status"][has_failed(rows)].value_counts()
    causes = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    pending = int((rows["status"] == Status.PENDING.value).sum())
    return [
        *[f"Without a result: {causes}, of {counted(len(rows))}."] * bool(causes),
        *[f"Not measured, and so not ranked: {counted(pending)}."] * bool(pending),
    ]


def _search_notes(ranking: Ranking) -> list[str]:
    """How the searches ended. Each problem had its own, with its own budget."""
    rows, notes = ranking.rows, []
    if "search_note" in rows:
        total = rows[PROBLEM].nunique()
        for text, count in rows.groupby("search_note")[PROBLEM].nunique().items():
            scope = f"In {count:,} of {total:,} problems: " * (total > 1)
            notes += [parts.cut(f"{scope}{text}", 300)] * bool(text)
    return notes[:3]
