"""The variants in a dict of workloads: whose inputs and reference each one uses.

The first variant with inputs and a reference of its own is the primary. A variant without inputs
gets the primary's. One whose inputs are made exactly as another's is that one's twin.
"""

import dataclasses
import re
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpubench.core.checkout import using
from gpubench.core.fingerprint import fingerprint
from gpubench.core.parameters import arguments_of
from gpubench.core.space import Space
from gpubench.workloads.application import ApplicationWorkload
from gpubench.workloads.base import COUNTS, TOLERANCES, SharedInputs, Workload, required_names
from gpubench.workloads.command import RECORDED, Command
from gpubench.workloads.command_text import Parser
from gpubench.workloads.function import Function
from gpubench.workloads.kernel import Kernel

HOW_TO_SHARE: Mapping[type, str] = {
    Kernel: "Give it the same args, or have args= take the shared inputs by name.",
    Function: "Leave out its setup, or have setup= take the shared inputs.",
}


@dataclass(eq=False)
class Variant:
    """`what` is the user's workload, and `bound` the result. `warnings` say what it can't share."""

    label: str
    what: Any
    space: Space
    bound: Workload = field(init=False)
    warnings: list[str] = field(default_factory=list)

    @property
    def is_application(self) -> bool:
        return isinstance(self.what, ApplicationWorkload)

    @property
    def maker(self) -> Any:
        """What its inputs come from. Variants with equal makers have the same inputs."""
        what = self.what
        return what.app if self.is_application else getattr(what, what.inputs_field, None)

    @property
    def reference(self) -> Any:
        return self.what.app.reference if self.is_application else self.what.reference


def bind_variants(variants: Sequence[Variant], inputs: Mapping[str, Any] | None) -> None:
    """Set each one's `bound`. Two commits share nothing: the same code may read other files."""
    for checkout in dict.fromkeys(variant.what.checkout for variant in variants):
        files = {each: each.what.defined_in for each in variants if each.what.checkout is checkout}
        with using(checkout):
            _bind_together(list(files), inputs)
        for variant, file in files.items():
            variant.bound.assign(checkout=checkout, defined_in=file)


def _bind_together(variants: Sequence[Variant], inputs: Mapping[str, Any] | None) -> None:
    owners = [variant for variant in variants if not _wants_inputs(variant)] or list(variants)
    primary = next((variant for variant in owners if variant.reference), owners[0])
    primary.bound = primary.what.bind(primary.space.values, inputs)
    for variant in (variant for variant in variants if variant is not primary):
        if variant in owners:
            _bind_with_own_inputs(variant, primary, owners, inputs)
        else:
            _bind_with_shared_inputs(variant, primary)


def _wants_inputs(variant: Variant) -> bool:
    what, names = variant.what, variant.space.values
    if isinstance(what, Kernel):
        if what.args is None:
            takes_nothing = rf"\b{re.escape(what.name)}\s*\(\s*(void\s*)?\)"
            return not re.search(takes_nothing, what.read_source())
        return callable(what.args) and bool(_unfilled(what.args, names))
    if not isinstance(what, Function):
        return False
    function = what.setup or what.fn
    takes_any = any(each.kind is each.VAR_POSITIONAL for each in arguments_of(function))
    # A built-in that does not say what it takes is of no use without arguments.
    is_silent = not (what.setup or arguments_of(what.fn) or hasattr(what.fn, "__code__"))
    return takes_any or is_silent or bool(_unfilled(function, names))


def _unfilled(function: Any, names: Collection[str]) -> tuple[str, ...]:
    """The arguments that it needs and that are no parameters."""
    return tuple(name for name in required_names(function) if name not in names)


def _bind_with_own_inputs(
    variant: Variant, primary: Variant, owners: list[Variant], inputs: Any
) -> None:
    earlier = [primary, *owners[: owners.index(variant)]]
    twin = next((other for other in earlier if _are_twins(variant, other)), None)
    is_ambiguous = twin is not None and _references_differ(twin, owners)
    if twin and not is_ambiguous:
        _inherit(variant, twin)
    variant.bound = variant.what.bind(variant.space.values, inputs)
    if twin:
        _compute_once(variant, twin)
    if is_ambiguous and not variant.reference:
        variant.warnings.append(
            f"{variant.label!r} is not verified: the versions with its inputs have different "
            "references. Give it the one that holds for it."
        )
    elif primary.reference and not variant.reference:
        variant.warnings.append(_unverified(variant, primary, shares_inputs=twin is primary))
    elif twin is None:
        advice = HOW_TO_SHARE.get(type(variant.what), "")
        variant.warnings.append(
            f"{variant.label!r} makes its own inputs, which may differ from those of "
            f"{primary.label!r}: see `inputs_summary`. {advice}".strip()
        )


def _are_twins(variant: Variant, other: Variant) -> bool:
    kinds = {type(variant.what), type(other.what)}
    return (len(kinds) == 1 or kinds == {Kernel, Function}) and _same(variant.maker, other.maker)


def _references_differ(variant: Variant, owners: Sequence[Variant]) -> bool:
    found = [other.reference for other in owners if other.reference and _are_twins(variant, other)]
    return not all(_same(found[0], other) for other in found[1:])


def _same(a: Any, b: Any) -> bool:
    """Code is added because a library's functions are known by their names alone."""
    if a is b or type(a) is not type(b):
        return a is b
    return len({fingerprint((each, getattr(each, "__code__", None))) for each in (a, b)}) == 1


def _inherit(variant: Variant, twin: Variant) -> None:
    """Fill in the reference, tolerances and counts that a variant leaves out from its twin's.

    Two kernels with the same arguments often do different work, so one inherits from another only
    along with a reference.
    """
    what, theirs = variant.what, twin.what
    is_unrelated = variant.reference or (isinstance(theirs, Kernel) and not twin.reference)
    if variant.is_application or (isinstance(what, Kernel) and is_unrelated):
        return
    is_usable = not variant.reference and _can_use(variant, twin.reference)
    fields = {"reference": twin.reference} if is_usable else {}
    names = (*COUNTS, *(TOLERANCES if is_usable else ()))
    fields |= _lacking(what, theirs, names, variant.space.values)
    variant.what = dataclasses.replace(what, **fields)


def _can_use(variant: Variant, reference: Any) -> bool:
    what = variant.what
    if not isinstance(what, Command):
        return isinstance(what, Kernel) or not isinstance(reference, Kernel)
    parser = Parser(what.parse)
    prints_a_result = parser.is_open or bool(set(parser.names) - set(RECORDED))
    return prints_a_result and not _unfilled(reference, variant.space.values)


def _lacking(what: Any, theirs: Any, fields: Sequence[str], names: Collection[str]) -> Any:
    """Those of their fields that it has not set, and has the parameters for."""
    found = {name: getattr(theirs, name, None) for name in fields if getattr(what, name) is None}
    return {
        n: value for n, value in found.items() if not (callable(value) and _unfilled(value, names))
    }


def _compute_once(variant: Variant, twin: Variant) -> None:
    """Have workers make the inputs of the two only once, and their reference if it is the same."""
    ours, theirs = variant.bound, twin.bound
    if callable(variant.maker) and not variant.is_application:
        ours.assign(inputs_token=_inputs_token(theirs))
    if variant.is_application or _same(variant.reference, twin.reference):
        ours.assign(reference_token=theirs.reference_token or theirs.token)


def _inputs_token(workload: Workload) -> str:
    if not (workload.is_seeded or workload.inputs_token):
        workload.assign(inputs_token=uuid.uuid4().hex)
    return workload.inputs_token


def _bind_with_shared_inputs(variant: Variant, primary: Variant) -> None:
    what, owner = variant.what, primary.bound
    problem = {
        name: list(values) if name in primary.space.swept else values[0]
        for name, values in primary.space.values.items()
        if name in owner.computed_names and name not in variant.space.values
    }
    variant.space = variant.space.joined(Space(problem)) if problem else variant.space
    if isinstance(what, Kernel) and what.args is None:
        if owner.inputs_field:
            names = primary.what.problem if what.problem is None else what.problem
            variant.what = dataclasses.replace(what, args=primary.maker, problem=names)
        _bind_with_own_inputs(variant, primary, [variant], None)
        if variant.what.args is None:
            message = f"{variant.label!r} has no args. Have args= take the shared inputs."
            variant.warnings = [message]
        return
    parameters = {*variant.space.values, *owner.computed_names}
    receivers = _unfilled(variant.maker, parameters)
    is_usable = isinstance(what, Kernel) or owner.reference_kernel() is None
    with_reference = bool(is_usable and primary.reference and not variant.reference)
    fields = (*COUNTS, *(TOLERANCES if with_reference else ()))
    what = dataclasses.replace(what, **_lacking(what, primary.what, fields, parameters))
    _inputs_token(owner)
    shared = SharedInputs(owner, variant.maker, receivers, with_reference, primary.is_application)
    # Without them, binding reports the argument that nothing fills.
    variant.bound = what.bind(
        variant.space.values, None, shared if _has(primary, receivers) else None
    )
    if primary.reference and not (variant.reference or with_reference):
        variant.warnings.append(_unverified(variant, primary, shares_inputs=True))


def _has(primary: Variant, inputs: Sequence[str]) -> bool:
    """Whether it may have inputs of these names."""
    if primary.is_application:
        names = primary.what.input_names
        return not names or set(inputs) <= set(names)
    return primary.maker is not None


def _unverified(variant: Variant, primary: Variant, *, shares_inputs: bool) -> str:
    start, reference = f"{variant.label!r} is not verified", f"the reference of {primary.label!r}"
    if shares_inputs and isinstance(variant.what, Command):
        return f"{start}: it lacks the parse= or the parameters for {reference}."
    if shares_inputs:
        return (
            f"{start}: {reference} is a Kernel, which only kernels can share. Give it a reference "
            "of its own."
        )
    advice = HOW_TO_SHARE.get(type(variant.what), "Give it a reference of its own.")
    return f"{start}: it makes its own inputs, so {reference} does not hold for it. {advice}"
