"""Chooses a tuned configuration for any problem, from the nearest problems that were measured.

It needs only the standard library: gpubench copies this file into each table that it exports as
Python. A table is a dict, with these keys among others:

configurations: the tuning parameters of each, which entries refer to by position.
devices: the names of those that were measured.
defaults, presets: the values that a problem may leave out, and the problems that have a name.
entries: one for each device and problem, with
    device: its name, or None for what did best across the devices;
    problem: the problem's values. Numbers are sizes, and any other value must match exactly;
    ranking: the configurations that worked, best first. `loss` is how much worse than the best
        each was, or None. `valid_if` is a Python expression of the sizes, or None if the
        configuration is known to be valid only for this very problem;
    failed: the configurations that failed.
"""

import ast
import functools
import math
import numbers
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

# A problem is near if none of its sizes differs by more than this factor, or no other lies between.
NEAR = 4
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {"floor": math.floor, "bit_count": int.bit_count}

Values = Mapping[str, Any]
# Says whether an entry's item that has no `valid_if` is valid for another problem.
Judge = Callable[[Values, Values, Values], bool]


def is_size(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_shape(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) > 0 and all(map(is_size, value))


def flattened(problem: Values) -> dict[str, Any]:
    """With a size for each side of a shape, named like `shape[0]`."""
    flat: dict[str, Any] = {}
    for name, value in problem.items():
        if is_shape(value):
            flat |= {f"{name}[{axis}]": side for axis, side in enumerate(value)}
        else:
            flat[name] = value
    return flat


def kind_of(problem: Values) -> frozenset[tuple[str, ...]]:
    """Equal for problems that differ only in their sizes."""
    return frozenset((n,) if is_size(v) else (n, repr(v)) for n, v in problem.items())


@functools.lru_cache(maxsize=4096)
def parsed(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def holds(expression: str, problem: Values) -> bool:
    """Whether a `valid_if` is true. It is interpreted, never executed."""
    try:
        return bool(_value(parsed(expression), problem))
    except (ArithmeticError, TypeError):  # as the constraint itself would have raised
        return False


def _value(node: ast.expr, problem: Values) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return problem[name]
        case ast.Subscript(ast.Name(name), ast.Constant(axis)):
            return problem[f"{name}[{axis!r}]"]
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return OPERATORS[type(sign)](_value(left, problem), _value(right, problem))
        case ast.UnaryOp(sign, operand):
            return OPERATORS[type(sign)](_value(operand, problem))
        case ast.BoolOp(ast.And(), parts):
            return all(_value(part, problem) for part in parts)
        case ast.BoolOp(ast.Or(), parts):
            return any(_value(part, problem) for part in parts)
        case ast.Call(ast.Name(name), [argument]):
            return FUNCTIONS[name](_value(argument, problem))
    raise ValueError(f"`{ast.unparse(node)}` is not allowed")


def _ratios(one: Values, other: Values) -> list[float]:
    """How far apart each size is, as a factor. Zero and negative sizes go by their difference."""
    # Whole numbers first, so that a product of these is rounded as the C header's is.
    names = sorted((n for n in one if is_size(one[n])), key=lambda n: type(other[n]) is float)
    pairs = (sorted([float(one[name]), float(other[name])]) for name in names)
    return [high / low if low > 0 else 1 + (high - low) for low, high in pairs]


def _distance(entry: Values, problem: Values) -> float:
    return math.prod(_ratios(entry["problem"], problem))


def is_between(middle: Values, one: Values, other: Values) -> bool:
    sizes = (name for name, value in middle.items() if is_size(value))
    return all(min(one[n], other[n]) <= middle[n] <= max(one[n], other[n]) for n in sizes)


def is_within_a_factor(entry: Values, problem: Values) -> bool:
    return max(_ratios(entry["problem"], problem), default=1) <= NEAR


def _is_near(entry: Values, problem: Values, entries: Sequence[Values]) -> bool:
    others = (each["problem"] for each in entries if each is not entry)
    return is_within_a_factor(entry, problem) or not any(
        is_between(other, entry["problem"], problem) for other in others
    )


def _ranked_for(problem: Values, entry: Values, farther: Sequence[Values]) -> list[Values]:
    """An entry's items, by their loss as interpolated with the first entry beyond the problem.

    One that was not measured there is taken to lose the same in both.
    """
    ranking: list[Values] = entry["ranking"]
    beyond = (each for each in farther if is_between(problem, entry["problem"], each["problem"]))
    if not (other := next(beyond, None)) or any(item["loss"] is None for item in ranking):
        return ranking
    there = {i["configuration"]: i["loss"] for i in other["ranking"] if i["loss"] is not None}
    # Each entry weighs as much as the other is far.
    weight, other_weight = _distance(other, problem) - 1, _distance(entry, problem) - 1

    def loss(item: Values) -> float:
        other_loss: Any = there.get(item["configuration"], item["loss"])
        return float(weight * item["loss"] + other_weight * other_loss)

    return sorted(ranking, key=loss)


def candidates(entries: Sequence[Values], problem: Values) -> Iterator[tuple[Values, Values]]:
    """Each entry and item of its ranking that may serve a problem, in order of preference.

    The entries are one device's, of the problem's kind. An item whose `valid_if` is None is
    among them, for the caller to judge.
    """
    measured = [entry for entry in entries if entry["problem"] == problem]
    yield from ((entry, item) for entry in measured for item in entry["ranking"])
    near = (entry for entry in entries if entry["failed"] and _is_near(entry, problem, entries))
    failed = {number for entry in near for number in entry["failed"]}
    by_distance = sorted(entries, key=lambda each: _distance(each, problem))
    for place, entry in enumerate(by_distance):
        for item in _ranked_for(problem, entry, by_distance[place + 1 :]):
            if item["configuration"] not in failed and holds(item["valid_if"] or "True", problem):
                yield entry, item


def entries_for(table: Values, device: str | None, problem: Values) -> list[Values]:
    kind = kind_of(problem)
    return [e for e in table["entries"] if e["device"] == device and kind_of(e["problem"]) == kind]


def first_valid(
    entries: Sequence[Values], problem: Values, is_valid: Judge
) -> tuple[Values, Values] | None:
    for entry, item in candidates(entries, problem):
        if entry["problem"] == problem or item["valid_if"] or is_valid(entry, item, problem):
            return entry, item
    return None


def device_named(table: Values, device: str | None) -> str | None:
    """The table's name for a device, which may add a note such as `(CUDA)`; None if unknown."""
    known = table["devices"]
    if device is None:
        return known[0] if len(known) == 1 else None
    noted = (name for name in known if name.startswith(f"{device} ("))
    return device if device in known else next(noted, None)


def read_problem(table: Values, given: Values) -> dict[str, Any]:
    """The problem that some keywords mean, with its sizes in the table's types."""
    asked = flattened(given)
    if table["presets"] and (preset := asked.pop("problem_size", None)) is not None:
        if preset not in table["presets"]:
            raise ValueError(f"No preset {preset!r} was tuned. Give its sizes.")
        asked = table["presets"][preset] | asked
    problem, tuned = table["defaults"] | asked, [entry["problem"] for entry in table["entries"]]
    alike = [each for each in tuned if kind_of(each) == kind_of(problem)]
    if not alike:
        kinds = (describe({n: "..." if is_size(v) else v for n, v in t.items()}) for t in tuned)
        raise ValueError(
            f"{table['workload']} was not tuned for problems like ({describe(problem)}). Give "
            f"{' or '.join(f'({kind})' for kind in dict.fromkeys(kinds))}, with numbers for sizes."
        )
    for name in (name for name, value in problem.items() if is_size(value)):
        value, is_real = problem[name], any(type(each.get(name)) is float for each in tuned)
        if not abs(value) < 2**1000 or not (is_real or value == int(value)):
            raise ValueError(
                f"{name}={value!r} is no size. Give a {'whole ' * (not is_real)}number."
            )
        problem[name] = float(value) if is_real else int(value)
    return problem


def describe(values: Values) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def choice(
    table: Values,
    device: str | None,
    given: Values,
    warn: Callable[[str], None] = warnings.warn,
    is_valid: Judge = lambda entry, item, problem: False,
) -> int:
    """The position of the configuration to use. Raises ValueError if there is none."""
    problem, name, known = read_problem(table, given), device_named(table, device), table["devices"]
    if name is None:
        asked = "No device was named" if device is None else f"{device!r} was not tuned"
        warn(f"{asked}, so this is what did best across {', '.join(map(repr, known))}.")
    entries = entries_for(table, known[0] if len(known) == 1 else name, problem)
    if found := first_valid(entries, problem, is_valid):
        if table["unknown"] and found[0]["problem"] != problem:
            warn(table["unknown"])
        return int(found[1]["configuration"])
    lost = dict.fromkeys(
        label for e in entries for i in e["ranking"] for label in i.get("lost", ())
    )
    unchecked = f" It cannot check {' or '.join(lost)} at other sizes." if lost else ""
    raise ValueError(
        f"No configuration of {table['workload']} in the table suits {describe(problem)}: each is "
        f"ruled out there, failed nearby or was tuned on another device.{unchecked} Tune that "
        "problem too."
    )
