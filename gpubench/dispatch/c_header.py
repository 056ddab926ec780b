"""A dispatch table as a header for C99 and C++, which needs no library.

`chooser.h` is the template, and does in C what `choosing.py` does. Conditions keep Python's
arithmetic: division rounds down, a remainder has the divisor's sign, and nothing wraps around.
"""

import ast
import math
import re
import string
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpubench.core.parameters import label
from gpubench.dispatch.choosing import NEAR, Values, is_size, parsed

TEMPLATE = Path(__file__).with_name("chooser.h")
KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public
    register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true try typedef typeid typename
    typeof union unsigned using virtual void volatile wchar_t while xor xor_eq NULL linux unix
"""
# The header's own: a field of the result, and an argument.
OWN_NAMES = ("status", "device")
WHOLE, REAL, FLAG, TEXT = "long long", "double", "int", "const char *"
# A problem has an array for each type of parameter.
ARRAYS = {"wholes": WHOLE, "reals": REAL, "flags": FLAG, "texts": TEXT}
HELPERS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "div", ast.Mod: "mod"}
REAL_HELPERS = {ast.Mult: "real_mul", ast.Div: "real_div", ast.Mod: "real_mod"}
SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}
SIGNS |= {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def c_header(table: Values, stem: str) -> str:
    """Its names begin with `stem`. Raises ValueError for what C cannot hold."""
    stem = re.sub(r"\W", "_", stem, flags=re.ASCII)
    stem = stem if stem[:1].isalpha() else f"table_{stem}"
    problems = [entry["problem"] for entry in table["entries"]]
    types = {name: _problem_type(name, problems) for name in _names(problems)}
    notes = [f"For {table['workload']}, by {table['metric']}.", table["unknown"], *table["notes"]]
    return string.Template(TEMPLATE.read_text()).substitute(
        stem=stem,
        STEM=stem.upper(),
        notes=_comment(notes),
        near=NEAR,
        devices=_lines([f"{_constant('device', name)}," for name in table["devices"]], 2),
        device_count=len(table["devices"]),
        **_signatures(types),
        **_results(table["configurations"]),
        **_entries(table, types, _Translator(stem, types)),
    )


# Each of the next three gives some of the template's fields.


def _signatures(types: Values) -> dict[str, Any]:
    arguments = _identifiers([re.sub(r"\[(\d+)\]$", r"_\1", name) for name in types])
    declared = list(map(_declaration, types.values(), arguments))
    return {
        "parameters": ", ".join(declared) or "void",
        "parameters_on": ", ".join([_declaration(TEXT, "device"), *declared]),
        "arguments": ", ".join(["NULL", *arguments]),
        "asked": _problem(arguments, types),
        **{array: list(types.values()).count(kind) for array, kind in ARRAYS.items()},
    }


def _results(configurations: Sequence[Values]) -> dict[str, Any]:
    """After the configurations comes one of zeros, for when none suits."""
    fields = _identifiers(_names(configurations))
    rows = [
        _initialiser(each, fields, configurations) for each in [*configurations, dict[str, Any]()]
    ]
    return {
        "fields": _lines([f"{_field(name, configurations)};" for name in fields], 1),
        "configurations": _lines([f"{row}," for row in rows], 2),
        "configuration_count": len(configurations),
    }


def _entries(table: Values, types: Values, translator: "_Translator") -> dict[str, Any]:
    """Condition 0 never holds."""
    conditions: dict[str | None, int] = {None: 0}
    items: list[str] = []
    rows = []
    for entry in table["entries"]:
        device = -1 if entry["device"] is None else table["devices"].index(entry["device"])
        problem = _problem([_constant(name, entry["problem"][name]) for name in types], types)
        has_losses = all(item["loss"] is not None for item in entry["ranking"])
        counts = f"{len(items)}, {len(entry['ranking'])}, {len(entry['failed'])}, {has_losses:d}"
        rows.append(f"{{{device}, {problem}, {counts}}},")
        for item in entry["ranking"]:
            condition = conditions.setdefault(item["valid_if"], len(conditions))
            loss = _constant("loss", -1 if item["loss"] is None else item["loss"])
            items.append(f"{{{item['configuration']}, {condition}, {loss}}},")
        items += [f"{{{number}, 0, -1}}," for number in entry["failed"]]
    cases = [f"case {n}: return {translator.test(text)};" for text, n in conditions.items() if text]
    return {
        "entries": _lines(rows, 2),
        "entry_count": len(rows),
        "items": _lines(items, 2),
        "conditions": _lines(cases, 1),
    }


def _names(rows: Sequence[Values]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _lines(lines: Sequence[str], depth: int) -> str:
    return textwrap.indent("\n".join(lines), "    " * depth)


def _comment(notes: Sequence[str]) -> str:
    """Without the characters that could end a comment, or continue its line."""
    texts = (re.sub(r"[^ -~]|[*/\\?]", " ", note) for note in notes)
    return "\n".join(f" * {line}" for text in texts for line in textwrap.wrap(text, 96))


def _identifiers(names: list[str]) -> list[str]:
    for name in names:
        is_taken = name in (*KEYWORDS.split(), *OWN_NAMES) or names.count(name) > 1
        if is_taken or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"C or C++ cannot have a parameter called {name!r}. Rename it.")
    return names


def _declaration(kind: str, name: str) -> str:
    return f"{kind} {name}".replace("* ", "*")


def _type(name: str, values: Sequence[Any]) -> str:
    if all(isinstance(value, str) for value in values):
        return TEXT
    for value in values:
        if not (is_size(value) or isinstance(label(value), bool)):
            raise ValueError(
                f"{name}={value!r} has no type in C that suits all the values of {name}. Give it "
                "only numbers or only text, or export Python or JSON."
            )
    return REAL if any(isinstance(label(value), float) for value in values) else WHOLE


def _problem_type(name: str, problems: Sequence[Values]) -> str:
    values = [problem.get(name) for problem in problems]
    if None in values or len(set(map(is_size, values))) > 1:
        raise ValueError(f"{name} is not of one type in all problems. Make a table for each.")
    return FLAG if all(isinstance(value, bool) for value in values) else _type(name, values)


def _field(name: str, configurations: Sequence[Values]) -> str:
    values = [each[name] for each in configurations if name in each]
    lengths = {len(value) if isinstance(value, tuple | list) else 0 for value in values}
    length = lengths.pop() if len(lengths) == 1 else 0
    items = [item for value in values for item in value] if length else values
    kind = _type(name, items)
    is_small = kind == WHOLE and all(abs(item) < 2**31 for item in items)
    return _declaration("int" if is_small else kind, f"{name}[{length}]" if length else name)


def _initialiser(values: Values, fields: Sequence[str], configurations: Sequence[Values]) -> str:
    """A parameter that this configuration lacks is zero. The last field is `status`."""
    arrays = {n for each in configurations for n, v in each.items() if isinstance(v, tuple | list)}
    parts = (
        _constant(n, values[n]) if n in values else "{0}" if n in arrays else "0" for n in fields
    )
    return f"{{{', '.join([*parts, '0'])}}}"


def _problem(values: Sequence[str], types: Values) -> str:
    """Its values by type. Each array ends with a spare zero, since C has no empty ones."""
    pairs = list(zip(values, types.values(), strict=True))
    arrays = ([*(v for v, own in pairs if own == kind), "0"] for kind in ARRAYS.values())
    return f"{{{', '.join('{' + ', '.join(array) + '}' for array in arrays)}}}"


def _constant(name: str, value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{{{', '.join(_constant(name, each) for each in value)}}}"
    if isinstance(value := label(value), str):
        if "\0" in value:
            raise ValueError(f"{name}={value!r} holds a zero byte, which ends text in C.")
        plain = set((string.ascii_letters + string.digits + " _-+.,:()[]<>=@").encode())
        return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in value.encode()) + '"'
    if not abs(value) < (math.inf if isinstance(value, float) else 2**63):
        raise ValueError(f"{name} has the number {value}, which C cannot hold. Export Python.")
    return repr(value if isinstance(value, float) else int(value))


class _Translator:
    """Writes a checked `valid_if` in C, where `p` is the problem and `e` takes any error."""

    def __init__(self, stem: str, types: Values) -> None:
        self._stem = stem
        self._places = {
            name: (f"p->{array}[{place}]", kind == WHOLE)
            for array, kind in ARRAYS.items()
            for place, name in enumerate(name for name in types if types[name] == kind)
        }

    def test(self, expression: str) -> str:
        self._subject = f"the condition `{textwrap.shorten(expression, 80)}`"
        return self._test(parsed(expression))

    def _test(self, node: ast.expr) -> str:
        match node:
            case ast.BoolOp(sign, parts):
                joint = " && " if isinstance(sign, ast.And) else " || "
                return f"({joint.join(map(self._test, parts))})"
            case ast.Compare(left, [sign], [right]):
                one, other, _ = self._pair(left, right)
                return f"({one} {SIGNS[type(sign)]} {other})"
        return str(int(ast.literal_eval(node)))

    def _call(self, helper: str, *arguments: str) -> str:
        return f"{self._stem}_{helper}_({', '.join(arguments)}, e)"

    def _pair(self, *nodes: ast.expr, as_reals: bool = False) -> tuple[str, str, bool]:
        """Two numbers of one type, and whether that is the whole one."""
        found = [self._number(node) for node in nodes]
        are_whole = not as_reals and all(is_whole for _, is_whole in found)
        one, other = (self._call("real", t) if whole and not are_whole else t for t, whole in found)
        return one, other, are_whole

    def _number(self, node: ast.expr) -> tuple[str, bool]:
        """Its text, and whether it is whole."""
        match node:
            case ast.Constant(value):
                return _constant(self._subject, value), isinstance(value, int)
            case ast.Name() | ast.Subscript():
                text, is_whole = self._places[ast.unparse(node)]
                return self._call("whole", text) if is_whole else text, is_whole
            case ast.UnaryOp(_, operand):
                text, is_whole = self._number(operand)
                return f"(-{text})", is_whole
            case ast.Call(ast.Name(name), [argument]):
                text, is_whole = self._number(argument)
                if name == "floor":
                    return text if is_whole else self._call(name, text), True
                if is_whole:
                    return self._call(name, text), True
            case ast.BinOp(left, operation, right):
                sign: Any = type(operation)
                one, other, are_whole = self._pair(left, right, as_reals=sign is ast.Div)
                if helper := (HELPERS if are_whole else REAL_HELPERS).get(sign):
                    return self._call(helper, one, other), are_whole
                if are_whole:
                    return self._call("whole", f"{one} {SIGNS[sign]} {other}"), True
                if sign in (ast.Add, ast.Sub):
                    return f"({one} {SIGNS[sign]} {other})", False
        raise ValueError(
            f"{self._subject} has `{ast.unparse(node)}` of a number that is not whole. Use "
            "math.floor, or export Python or JSON."
        )
