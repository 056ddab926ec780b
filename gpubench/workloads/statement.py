"""Some lines of Python, with the variables that they use, as a workload for `%bench`."""

import ast
import builtins
import contextlib
import dis
import sys
import textwrap
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from gpubench.backends.base import Build
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError, blamed_on
from gpubench.core.fingerprint import globals_of
from gpubench.core.parameters import Config
from gpubench.core.program import Program
from gpubench.core.protocol import Protocol
from gpubench.core.triton_objects import is_kernel
from gpubench.measure.verification import Inputs
from gpubench.workloads import library_settings, pickling
from gpubench.workloads.function import Function

FILE = "<bench>"
LAST = "_last_value"
LONGEST_NAME = 60
ASSIGNMENTS = (ast.Assign, ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


@dataclass(frozen=True, eq=False, kw_only=True)
class Statement(Function):
    """`fn` is the code, and takes the variables that it reads as keywords.

    Data are its arguments, which are put back before each call. What can be called is not, since
    a compiled function changes as it fills its caches.

    code, preamble: the text that is timed, and what runs before it, untimed.
    settings: the libraries' own, as they are in the user's process.
    """

    shares_a_worker: ClassVar[bool] = True

    code: str = field(repr=False)
    preamble: str = field(repr=False)
    variables: Mapping[str, Any] = field(repr=False)
    settings: library_settings.Values = field(repr=False)

    @classmethod
    def of(cls, code: str, namespace: Mapping[str, Any], preamble: str = "") -> "Statement":
        code, preamble = (textwrap.dedent(text).rstrip() for text in (code, preamble))
        timed, before = _parsed(code), _parsed(preamble)
        if not timed:
            raise GpubenchError("There is no code to measure.")
        stored = {name for step in before + timed for name in _named(step, "STORE_NAME")}
        needed = _read_from_outside(before + timed)
        for name in sorted(needed - namespace.keys() - stored - vars(builtins).keys()):
            raise GpubenchError(f"The name {name!r} is not defined. Run the cell that sets it.")
        variables = {name: namespace[name] for name in sorted(needed & namespace.keys())}
        made = {name for step in before for name in _named(step, "STORE_NAME")}
        function = _as_function(timed, sorted(_read_from_outside(timed) & {*variables, *made}))
        function.__kwdefaults__ = _callables(variables)
        first, *others = code.strip().splitlines()
        is_cut = bool(others) or len(first) > LONGEST_NAME
        return cls(
            function,
            setup=dict,
            name=first[:LONGEST_NAME] + " ..." * is_cut,
            code=code,
            preamble=preamble,
            variables=variables,
            settings=library_settings.current(),
        )

    def snapshot(self) -> "Statement":
        try:
            return super().snapshot()
        except GpubenchError as refusal:
            for name, value in self.variables.items():
                try:
                    pickling.for_workers(value)
                except Exception as error:
                    raise GpubenchError(
                        f"The variable {name!r} cannot be sent to the worker: {error}. Make it "
                        "there, on the first line of a %%bench cell."
                    ) from refusal
            raise

    def plan(self, config: Config, device: Device, protocol: Protocol) -> tuple[Program, Build]:
        return Program("\n".join(filter(None, [self.preamble, self.code]))), Build("")

    def _bind(self, names: list[str]) -> None:
        super()._bind(names)
        self.assign(maker_digest="")  # the variables are given, and there is no `setup` to tell

    def inputs(self, config: Config, seed: int) -> Inputs:
        return self._as_inputs(self._data)

    @cached_property
    def _data(self) -> dict[str, Any]:
        """The preamble runs once in a worker, since it may change the variables."""
        library_settings.apply(self.settings)
        scope = dict(self.variables)
        with blamed_on("The first line"):
            exec(compile(self.preamble, FILE, "exec"), scope)
        code = self.fn.__code__
        values = {name: scope[name] for name in code.co_varnames[: code.co_kwonlyargcount]}
        self.fn.__kwdefaults__ = fixed = _callables(values)
        return {name: value for name, value in values.items() if name not in fixed}


def _callables(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in variables.items()
        if callable(value) or isinstance(value, types.ModuleType) or is_kernel(value)
    }


@contextlib.contextmanager
def _as_python() -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        shown = f"\n    {error.text.strip()}" if error.text else ""
        raise GpubenchError(f"The code is not valid Python: {error.msg}.{shown}") from None


def _parsed(text: str) -> list[ast.stmt]:
    with _as_python():
        return ast.parse(text, FILE).body


def _compiled(*steps: ast.stmt) -> types.CodeType:
    with _as_python():
        return compile(ast.fix_missing_locations(ast.Module(list(steps), [])), FILE, "exec")


def _named(step: ast.stmt, *operations: str) -> set[str]:
    return {
        each.argval for each in dis.get_instructions(_compiled(step)) if each.opname in operations
    }


def _read_from_outside(steps: list[ast.stmt]) -> set[str]:
    """The names that they may read before assigning them."""
    needed, assigned = set[str](), set[str]()
    for step in steps:
        needed |= (
            _named(step, "LOAD_NAME", "DELETE_NAME") | globals_of(_compiled(step))
        ) - assigned
        if isinstance(step, ASSIGNMENTS):
            assigned |= _named(step, "STORE_NAME")
    return needed


class _KeepingValues(ast.NodeTransformer):
    """Assigns each bare expression to `LAST`, except in the functions that the code defines."""

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.copy_location(ast.Assign([ast.Name(LAST, ast.Store())], node.value), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return node


def _as_function(steps: list[ast.stmt], keywords: list[str]) -> Any:
    """It returns its last value; under JAX, all that it has, so that they can be waited for."""
    *body, last = steps
    if "jax" in sys.modules:
        names = {name for step in steps for name in _named(step, "STORE_NAME")}
        names -= {name for step in steps for name in _named(step, "DELETE_NAME")}
        unset = " = ".join([*sorted(names - set(keywords)), LAST, "None"])
        kept = f"return [[{', '.join(sorted(names))}], {LAST}]"
        body = [*_parsed(unset), *map(_KeepingValues().visit, steps), *_parsed(kept)]
    else:
        body.append(
            ast.copy_location(ast.Return(last.value), last) if isinstance(last, ast.Expr) else last
        )
    definition: Any = ast.parse("def statement(): pass").body[0]
    definition.args.kwonlyargs = [ast.arg(name) for name in keywords]
    definition.args.kw_defaults = [None] * len(keywords)
    definition.body = body
    scope: dict[str, Any] = {"__name__": "__main__"}
    exec(_compiled(definition), scope)
    function = scope["statement"]
    function.__code__ = function.__code__.replace(co_name="the code")  # for messages
    return function
