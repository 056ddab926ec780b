"""Tuned configurations, kept for later runs of the same workload on the same device.

Each tuned problem is a file. Together they are the entries of a dispatch table, which chooses for
the sizes around them too.
"""

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs

from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError, PointError, blamed_on
from gpubench.core.files import replacing
from gpubench.core.parameters import Config, evaluate, to_json
from gpubench.core.program import included_headers
from gpubench.core.protocol import Protocol
from gpubench.core.saved_parameters import from_json, to_saved
from gpubench.core.space import Space
from gpubench.dispatch import choosing
from gpubench.dispatch.choosing import Values
from gpubench.dispatch.conditions import TRUE, check_expression, plain_problem, with_sizes
from gpubench.workloads.application import as_workload
from gpubench.workloads.base import Workload

# 1: a JSON file for each entry, with `app`, `device`, `problem` and `tuning`.
# 2: `source` is a digest of the application as it was tuned. An entry without one always applies.
# 3: the fields of `Tuned`, with `tuning` and `source` in its `ranking`. Any workload may have one.
#    A choice's `loss` may be absent.
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Choice:
    """A configuration that worked.

    source: what `source_of` gave for it, at the problem that it was tuned on.
    valid_if: what the search's Space asks of other sizes; None if that has no expression.
    loss: how much worse it was than the best, if that is known.
    """

    tuning: dict[str, Any]
    source: str = ""
    valid_if: str | None = TRUE
    loss: float | None = None


@dataclass(frozen=True)
class Tuned:
    """What a search found for one problem, best first.

    code: tells workloads of one name apart. It is empty for an application, whose name is its own.
    """

    app: str
    device: str
    problem: dict[str, Any]
    ranking: Sequence[Choice]
    failed: Sequence[dict[str, Any]] = ()
    code: str = ""

    @property
    def key(self) -> tuple[str, ...]:
        return self.app, self.device, json.dumps(self.problem, sort_keys=True), self.code


def source_of(workload: Workload, config: Config, device: Device, code: str) -> str:
    """A digest of the workload's `code_digest`, and of what it builds for a configuration."""
    try:
        with blamed_on("Making the program"):
            build = workload.plan(config, device, Protocol())[1]
    except PointError:
        return "none"
    headers = list(included_headers(build.text, build.options, by_any_name=True))
    parts = (code, build.text, build.options, headers, *filter(None, [workload.revision(config)]))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def problem_key(workload: Workload, problem: Values) -> dict[str, Any]:
    """A preset and the same sizes given outright are one problem."""
    preset = "problem_size" if workload.presets else None
    return plain_problem({name: value for name, value in problem.items() if name != preset})


# The files


def _folder() -> Path:
    return platformdirs.user_data_path("gpubench") / "tuned"


def remember(found: Sequence[Tuned]) -> None:
    """Store each in place of whatever was known of its problem."""
    try:
        _folder().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GpubenchError(f"Cannot make {_folder()}: {error.strerror}.") from error
    earlier = _stored()
    for tuned in found:
        ranking = [replace(each, tuning=_saved(each.tuning)) for each in tuned.ranking]
        entry = asdict(replace(tuned, ranking=ranking, failed=list(map(_saved, tuned.failed))))
        path = _folder() / f"{hashlib.sha256(repr(tuned.key).encode()).hexdigest()[:16]}.json"
        with replacing(path) as draft:
            draft.write_text(json.dumps({"format": FORMAT_VERSION, **entry}, indent=1))
        for old in (old for old in earlier if old != path and earlier[old].key == tuned.key):
            old.unlink(missing_ok=True)


def _saved(tuning: Values) -> dict[str, Any]:
    return dict(json.loads(to_saved(tuning)))


def _read(entry: dict[str, Any]) -> Tuned:
    problem, place = plain_problem(entry["problem"]), (entry["app"], entry["device"])
    if entry["format"] < 3:
        problem.pop("problem_size", None)
        return Tuned(*place, problem, [Choice(dict(entry["tuning"]), entry.get("source", ""))])
    ranking = [
        Choice(
            from_json(json.dumps(each["tuning"])),
            each["source"],
            each["valid_if"],
            None if each.get("loss") is None else float(each["loss"]),
        )
        for each in entry["ranking"]
    ]
    for each in ranking:
        check_expression(each.valid_if or TRUE, problem)
    failed = [from_json(json.dumps(each)) for each in entry["failed"]]
    return Tuned(*place, problem, ranking, failed, entry["code"])


def _stored() -> dict[Path, Tuned]:
    found = {}
    for path in sorted(_folder().glob("*.json")):
        try:
            entry = json.loads(path.read_text())
            if entry["format"] <= FORMAT_VERSION and (tuned := _read(entry)).ranking:
                found[path] = tuned
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue  # the defaults serve, and the results say that they did
    return found


def stored() -> list[Tuned]:
    return list(_stored().values())


def forget(app: Any = None) -> int:
    """Drop what `gb.tune(remember=True)` stored, and return for how many problems.

    app: a workload or its name, for all that have that name; by default, everything.

    Example:
        >>> gb.forget("gemm")
        0
    """
    name = app if isinstance(app, str | None) else as_workload(app).name
    paths = [path for path, tuned in _stored().items() if name in (None, tuned.app)]
    for path in paths:
        path.unlink(missing_ok=True)
    return len(paths)


# Using them


def completions(name: str, space: Space, everything: Sequence[Tuned]) -> Iterator[dict[str, Any]]:
    """Remembered values that a request leaves out, for each set of names that they have.

    They are for a workload that has only the parameters that it is given, and may be another's.
    """
    seen: set[frozenset[str]] = set()
    for tuned in (tuned for tuned in everything if tuned.app == name and tuned.code):
        winner = tuned.ranking[0].tuning
        missing = {key: value for key, value in winner.items() if key not in space.values}
        fixed = {key: values[0] for key, values in space.values.items() if key in winner}
        agrees = not winner.keys() & space.swept and _agrees(winner, fixed)
        if missing and agrees and frozenset(missing) not in seen:
            seen.add(frozenset(missing))
            yield missing


def _agrees(tuning: Values, asked: Values) -> bool:
    return to_json({name: tuning.get(name) for name in asked}) == to_json(asked)


@dataclass
class Recall:
    """Chooses among what is remembered of one bound workload.

    is_needed: whether it was bound to parameters for which the request has no values.
    """

    workload: Workload
    entries: Sequence[Tuned]
    code: str
    is_needed: bool
    _is_current: dict[tuple[int, Device], bool] = field(default_factory=dict)

    @classmethod
    def of(
        cls, workload: Workload, everything: Sequence[Tuned], is_needed: bool
    ) -> "Recall | None":
        if not (named := [tuned for tuned in everything if tuned.app == workload.name]):
            return None
        code = workload.code_digest()
        # An entry lacks the problem parameters that the workload has gained since.
        defaults = {p.name: p.default for p in workload.declared if not p.tuning}
        defaults = {name: value for name, value in defaults.items() if value is not None}
        own = [
            replace(tuned, problem=plain_problem(defaults) | tuned.problem)
            for tuned in sorted(named, key=lambda each: len(each.problem))  # so the newer wins
            if tuned.code == ("" if workload.declares_parameters else code or None)
        ]
        own = list({tuned.key: tuned for tuned in own}.values())
        return cls(workload, own, code, is_needed) if own else None

    def tuning(self, config: Config, asked: Values, device: Device) -> dict[str, Any]:
        """The values for a point that `config` has resolved without them; empty if none suit it.

        A winner holds only as a whole, so it is not mixed with other values that were asked for.
        """
        workload, whole = self.workload, self.workload.problem_of(config)
        given = {name: value for name, value in asked.items() if name not in whole}
        if given.keys() - {"variant"} and not self.is_needed:
            return {}
        problem = problem_key(workload, whole)
        entries = [
            _as_entry(tuned)
            for tuned in self.entries
            if tuned.device == device.name
            and choosing.kind_of(tuned.problem) == choosing.kind_of(problem)
            and _agrees(tuned.ranking[0].tuning, given)
        ]
        pairs = itertools.combinations((entry["problem"] for entry in entries), 2)
        # Far from all tuned sizes, an application's own defaults are the better guess.
        any_will_do = self.is_needed or any(choosing.is_between(problem, *pair) for pair in pairs)
        for entry, item in choosing.candidates(entries, problem):
            choice, is_same = item["choice"], entry["problem"] == problem
            is_near = any_will_do or choosing.is_within_a_factor(entry, problem)
            if not (is_same or (is_near and choice.valid_if)) or not _agrees(choice.tuning, given):
                continue
            there = asked if is_same else _resized(whole, entry["problem"])
            if self._is_unedited(choice, there, device) and self._runs(choice, asked, device):
                return dict(choice.tuning)
        return {}

    def _is_unedited(self, choice: Choice, problem: Values, device: Device) -> bool:
        if (key := (id(choice), device)) not in self._is_current:
            try:
                config = self.workload.resolve({**problem, **choice.tuning}, device)[0]
            except GpubenchError:
                return False
            self._is_current[key] = choice.source in (
                "",
                source_of(self.workload, config, device, self.code),
            )
        return self._is_current[key]

    def _runs(self, choice: Choice, asked: Values, device: Device) -> bool:
        workload = self.workload
        try:
            with blamed_on("The check"):
                config = workload.resolve({**asked, **choice.tuning}, device)[0]
                holds = all(evaluate(each, config) for each in workload.constraints)
                return holds and not workload.objection(config, device)
        except PointError:
            return False


def _resized(problem: Values, sizes: Values) -> dict[str, Any]:
    return with_sizes(problem, lambda name, _: sizes[name])


def _as_entry(tuned: Tuned) -> dict[str, Any]:
    """As `choosing.candidates` takes it, with each configuration's values in place of a number."""

    def key(tuning: Values) -> str:
        return to_json(dict(sorted(tuning.items())))

    ranking = [
        vars(each) | {"configuration": key(each.tuning), "choice": each} for each in tuned.ranking
    ]
    return {"problem": tuned.problem, "ranking": ranking, "failed": list(map(key, tuned.failed))}
